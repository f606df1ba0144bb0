#include "server/server_context.h"

#include "server/replication/group.h"

namespace hashery {

ServerContext::ServerContext(Runtime& runtime, const ServerLimits& given)
    : runtime(runtime),
      limits(given.WithDefaults(runtime.device())),
      admission(limits),
      arrivals(runtime.device()),
      tokens(runtime),
      group(std::make_unique<replication::Group>(runtime, limits.max_queued_bytes / 4)) {}

ServerContext::~ServerContext() = default;

ServerInfo ServerContext::Describe(ServerInfo info) {
  freed_buffers.Sweep();
  admission.Describe(info);
  info.memory_limit_bytes = runtime.device().budget().UpdateLimit();
  info.warning = warning;
  info.replication = group->Describe();
  return info;
}

}  // namespace hashery
