#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/server_context.h"

namespace hashery {

// The open streams of PipelineService. Any thread may call.
class Pipelines {
 public:
  using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

  explicit Pipelines(ServerContext& context) : context_(context) {}

  Reactor* Open(const grpc::CallbackServerContext& rpc);
  // Ends each stream once it has answered what it has read. An idle one would otherwise hold up the
  // server's stop.
  void Stop();

 private:
  class Stream;

  ServerContext& context_;
  std::mutex mutex_;
  std::map<const Stream*, std::shared_ptr<Stream>> open_;  // Guarded by mutex_.
  bool stopping_ = false;                                  // Guarded by mutex_.
};

}  // namespace hashery
