#pragma once

#include <vector>

#include "engine/core/internal/mutex.h"
#include "engine/storage/worker_pool.h"
#include "server/admission.h"

namespace hashery {

// Goes on counting host buffers that the server has let go of, while a client still has them
// mapped. Their pages cannot be taken away, since a client's results may be in them. Any thread may
// call.
class FreedBuffers {
 public:
  // `witness` is that of SharedMemory.
  void Add(FileDescriptor witness, Admission::BufferShares shares);
  // Forgets those that no process holds. It also happens by itself, within a second.
  void Sweep();

 private:
  struct Freed {
    Admission::BufferShares shares;
    FileDescriptor witness;
  };

  void SweepUntilEmpty();

  Mutex mutex_;
  std::vector<Freed> held_ ABSL_GUARDED_BY(mutex_);
  bool is_sweeping_ ABSL_GUARDED_BY(mutex_) = false;
  WorkerPool timer_{1};
};

}  // namespace hashery
