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

// How many whole rows of a table go in about `bytes`, and in one of this server's messages.
int64_t RowsInBatch(const TableSpec& table, const ServerInfo& server, int64_t bytes);

// Says how many lines --skip-blank-keys passed over, if any.
void NoteBlankKeys(const Context& context, const formats::RecordReader& reader);

absl::Status RunInsert(const Context& context);
absl::Status RunFind(const Context& context);
absl::Status RunErase(const Context& context);
absl::Status RunExport(const Context& context);
absl::Status RunImport(const Context& context);
// stats, reserve, shrink and set-index.
absl::Status RunUpkeep(const Context& context);
absl::Status RunVoxelize(const Context& context);

}  // namespace hashery::cli
