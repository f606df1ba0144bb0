#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/batching/caller.h"
#include "engine/core/internal/file_descriptor.h"
#include "engine/core/internal/mutex.h"
#include "engine/storage/worker_pool.h"
#include "hashery/v1/same_host.pb.h"
#include "server/admission.h"

namespace hashery {

struct ServerContext;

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

// Goes on counting host buffers that the server has let go of, while a client still has them
// mapped. Their pages cannot be taken away, since a client's results may be in them. It keeps the
// memory of mapped tables in the same way. Any thread may call.
class FreedBuffers {
 public:
  // `witness` is that of SharedMemory or of a Lease.
  void Add(FileDescriptor witness, Admission::BufferShares shares,
           std::shared_ptr<const void> memory = nullptr);
  // Forgets those that no process holds. It also happens by itself, within a second.
  void Sweep();

 private:
  struct Freed {
    Admission::BufferShares shares;
    FileDescriptor witness;
    std::shared_ptr<const void> memory;
  };

  void SweepUntilEmpty();

  Mutex mutex_;
  std::vector<Freed> held_ ABSL_GUARDED_BY(mutex_);
  bool is_sweeping_ ABSL_GUARDED_BY(mutex_) = false;
  WorkerPool timer_{1};
};

}  // namespace hashery
