#pragma once

#include <memory>
#include <string>

#include "client/cpp/calls/messages.h"
#include "client/cpp/transport/buffer_pool.h"
#include "proto/in_process_line.h"

// Calls to a server in this process, which uses their tensors where they are.

namespace hashery::internal {

// The server's end, which Hashery::server supplies. Thread-safe.
class InProcessLink {
 public:
  InProcessLink() = default;
  InProcessLink(const InProcessLink&) = delete;
  InProcessLink& operator=(const InProcessLink&) = delete;
  virtual ~InProcessLink() = default;

  // A forked child is not the server's process, and calls it as any other does.
  virtual bool is_inherited() const = 0;
  // Empty for a server on the CPU.
  virtual const std::string& gpu_uuid() const = 0;
  // Fails for good once the server has been stopped.
  virtual absl::StatusOr<std::unique_ptr<InProcessLine>> OpenLine() = 0;
  // Memory for a result on the server's GPU.
  virtual absl::StatusOr<std::shared_ptr<std::byte>> Allocate(const Gpu& gpu, int64_t bytes) = 0;
};

// Results on the host get their memory from `pool`.
absl::StatusOr<Answer> CallInProcess(InProcessLink& link, Request& request, int64_t max_reply_bytes,
                                     BufferPool& pool, Timeout timeout);
absl::StatusOr<std::unique_ptr<Download<Answer>>> ScanInProcess(std::shared_ptr<InProcessLink> link,
                                                                const ScanRequest& request,
                                                                std::shared_ptr<BufferPool> pool);

}  // namespace hashery::internal
