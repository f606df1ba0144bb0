#pragma once

#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "engine/core/internal/mutex.h"

namespace hashery {

// Keeps blocks of host memory for reuse, since pinning a block, or only faulting it in, takes
// longer than copying it. A block too large to keep is ordinary memory. Any thread may call.
class BlockPool {
 public:
  struct Source {
    absl::StatusOr<void*> (*allocate)(int64_t bytes);
    void (*free)(void* block);
    int64_t smallest_block;
  };

  explicit BlockPool(const Source& source) : source_(source) {}
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  absl::StatusOr<void*> Allocate(int64_t bytes);
  void Free(void* data, int64_t bytes);

 private:
  int64_t BlockSize(int64_t bytes) const;

  const Source source_;
  Mutex mutex_;
  std::multimap<int64_t, void*> idle_ ABSL_GUARDED_BY(mutex_);  // By size.
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace hashery
