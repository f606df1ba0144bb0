#pragma once

#include <algorithm>
#include <optional>

#include "engine/core/cores.h"
#include "engine/runtime/runtime.h"
#include "engine/storage/worker_pool.h"
#include "hashery/v1/session.pb.h"
#include "server/admission.h"

namespace hashery {

// What all the parts of a server share.
struct ServerContext {
  ServerContext(Runtime& runtime, const ServerLimits& limits)
      : runtime(runtime), admission(limits) {}

  Runtime& runtime;
  Admission admission;
  // Set before any call arrives.
  std::optional<v1::SameHost> same_host;
  // Copying a large request and sending a reply hold up neither gRPC's threads nor the device's.
  WorkerPool receivers{std::max(UsableCores(), 2)};
  WorkerPool repliers{std::max(UsableCores(), 2)};
};

}  // namespace hashery
