#pragma once

#include <map>

#include "engine/core/internal/file_descriptor.h"
#include "engine/core/internal/mutex.h"
#include "hashery/v1/same_host.pb.h"
#include "server/server_context.h"

namespace hashery {

// The staging buffers of one client. Any thread may call.
class StagingBuffers {
 public:
  explicit StagingBuffers(ServerContext& context) : context_(context) {}

  // Gives the descriptor to pass on.
  absl::StatusOr<FileDescriptor> Allocate(const v1::AllocateBuffer& request,
                                          v1::StagingBuffer& reply);
  absl::Status Free(uint64_t buffer);
  // A checked part of a buffer. It stays valid if the buffer is freed.
  absl::StatusOr<SharedRange> Find(uint64_t buffer, int64_t offset, int64_t bytes) const;

 private:
  ServerContext& context_;
  mutable Mutex mutex_;
  std::map<uint64_t, SharedRange> buffers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery
