#pragma once

#include <algorithm>

#include "engine/core/cores.h"
#include "engine/runtime/runtime.h"
#include "engine/storage/worker_pool.h"
#include "server/access/tokens.h"
#include "server/admission.h"
#include "server/monitoring/metrics.h"
#include "server/same_host/invitations.h"

namespace hashery {

// What all the parts of a server share.
struct ServerContext {
  ServerContext(Runtime& runtime, const ServerLimits& limits)
      : runtime(runtime), admission(limits), tokens(runtime) {}

  Runtime& runtime;
  Admission admission;
  Tokens tokens;
  Metrics metrics;
  Invitations invitations;
  // Copying a large request and sending a reply hold up neither gRPC's threads nor the device's.
  WorkerPool receivers{std::max(UsableCores(), 2)};
  WorkerPool repliers{std::max(UsableCores(), 2)};
};

}  // namespace hashery
