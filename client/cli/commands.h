#pragma once

#include <ostream>

#include "absl/status/status.h"
#include "client/cli/invocation.h"
#include "client/cli/printer.h"
#include "client/cpp/client.h"

namespace hashery::cli {

struct Context {
  const Invocation& invocation;
  const Client& client;
  Printer& printer;
  std::ostream& remarks;  // For notes and warnings, which are no part of the result.
};

absl::Status RunInsert(const Context& context);
absl::Status RunFind(const Context& context);
absl::Status RunErase(const Context& context);
absl::Status RunVoxelize(const Context& context);

}  // namespace hashery::cli
