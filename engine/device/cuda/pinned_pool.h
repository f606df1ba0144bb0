#pragma once

#include <cstdint>
#include <map>
#include <mutex>

#include "absl/status/statusor.h"

namespace hashery::gpu {

// Keeps blocks of pinned host memory for reuse, since pinning a block takes far longer than copying
// it. A block too large to keep is ordinary memory.
class PinnedPool {
 public:
  PinnedPool() = default;
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool();

  absl::StatusOr<void*> Allocate(int64_t bytes);
  void Free(void* data, int64_t bytes);

 private:
  std::mutex mutex_;                    // Guards the rest.
  std::multimap<int64_t, void*> idle_;  // By size, a power of two.
  int64_t idle_bytes_ = 0;
};

}  // namespace hashery::gpu
