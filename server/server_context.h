#pragma once

#include <algorithm>
#include <memory>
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

namespace replication {
class Group;
}  // namespace replication

// What all the parts of a server share.
struct ServerContext {
  ServerContext(Runtime& runtime, const ServerLimits& given);
  ServerContext(const ServerContext&) = delete;
  ServerContext& operator=(const ServerContext&) = delete;
  ~ServerContext();

  // Adds what the server knows to the runtime's description of itself.
  ServerInfo Describe(ServerInfo info);

  Runtime& runtime;
  const ServerLimits limits;
  std::string warning;  // Set before the first call.
  Admission admission;
  Arrivals arrivals;
  FreedBuffers freed_buffers;
  Tokens tokens;
  Metrics metrics;
  Invitations invitations;
  const std::unique_ptr<replication::Group> group;
  // Copying a large request and sending a reply hold up neither gRPC's threads nor the device's.
  WorkerPool receivers{std::max(UsableCores(), 2)};
  WorkerPool repliers{std::max(UsableCores(), 2)};
};

}  // namespace hashery
