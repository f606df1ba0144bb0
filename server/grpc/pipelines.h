#pragma once

#include <map>
#include <memory>

#include "engine/core/internal/mutex.h"
#include "server/grpc/rpc.h"
#include "server/server_context.h"

namespace hashery {

using PipelineRpc = RpcWith<grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>>;

// The open streams of PipelineService. Any thread may call.
class Pipelines {
 public:
  explicit Pipelines(ServerContext& context) : context_(context) {}

  void Open(std::shared_ptr<PipelineRpc> rpc);
  // Ends each stream once it has answered what it has read. An idle one would otherwise hold up the
  // server's stop.
  void Stop();

 private:
  class Stream;

  ServerContext& context_;
  Mutex mutex_;
  std::map<const Stream*, std::shared_ptr<Stream>> open_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hashery
