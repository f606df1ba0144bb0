#pragma once

#include <algorithm>
#include <string>

#include "engine/core/internal/cores.h"
#include "engine/runtime/runtime.h"
#include "engine/storage/worker_pool.h"
#include "server/access/tokens.h"
#include "server/admission.h"
#include "server/grpc/arrivals.h"
#include "server/monitoring/metrics.h"
#include "server/same_host/invitations.h"
#include "server/same_host/staging_buffers.h"

namespace hashery {

// What all the parts of a server share.
struct ServerContext {
  ServerContext(Runtime& runtime, const ServerLimits& given)
      : runtime(runtime),
        limits(given.WithDefaults(runtime.device())),
        admission(limits),
        tokens(runtime) {}

  // Adds what the server knows to the runtime's description of itself.
  ServerInfo Describe(ServerInfo info) {
    freed_buffers.Sweep();
    admission.Describe(info);
    info.memory_limit_bytes = runtime.device().budget().UpdateLimit();
    info.warning = warning;
    info.replication = {.term = 1, .group_id = info.id, .is_ready = true};
    return info;
  }

  Runtime& runtime;
  const ServerLimits limits;
  std::string warning;  // Set before the first call.
  Admission admission;
  Arrivals arrivals;
  FreedBuffers freed_buffers;
  Tokens tokens;
  Metrics metrics;
  Invitations invitations;
  // Copying a large request and sending a reply hold up neither gRPC's threads nor the device's.
  WorkerPool receivers{std::max(UsableCores(), 2)};
  WorkerPool repliers{std::max(UsableCores(), 2)};
};

}  // namespace hashery
