#include "engine/device/block_pool.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cpu/host_memory.h"

namespace hashery {
namespace {

constexpr int64_t kLargestPooledBlock = int64_t{512} << 20;

int64_t MostIdleBytes() { return std::min(int64_t{1} << 30, HostMemoryBytes() / 64); }

}  // namespace

BlockPool::~BlockPool() {
  for (const auto& [size, data] : idle_) source_.free(data);
}

// Four sizes to each doubling, so that little is wasted and a block still suits similar requests.
int64_t BlockPool::BlockSize(int64_t bytes) const {
  return RoundUp(bytes, std::max(NextPowerOfTwo(bytes) / 8, source_.smallest_block));
}

absl::StatusOr<void*> BlockPool::Allocate(int64_t bytes) {
  if (bytes > kLargestPooledBlock) return AllocateHostMemory(bytes);
  const int64_t size = BlockSize(bytes);
  MutexLock lock(mutex_);
  // The block freed last, which is the likeliest to be in a cache.
  if (auto block = idle_.upper_bound(size); block != idle_.begin() && (--block)->first == size) {
    idle_bytes_ -= size;
    return idle_.extract(block).mapped();
  }
  lock.Unlock();
  return source_.allocate(size);
}

void BlockPool::Free(void* data, int64_t bytes) {
  if (bytes > kLargestPooledBlock) return std::free(data);
  // Freed without the lock, since unpinning waits for the GPU.
  std::vector<void*> surplus;
  MutexLock lock(mutex_);
  idle_.emplace(BlockSize(bytes), data);
  idle_bytes_ += BlockSize(bytes);
  while (idle_bytes_ > MostIdleBytes()) {
    const auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    surplus.push_back(largest.mapped());
  }
  lock.Unlock();
  for (void* block : surplus) source_.free(block);
}

}  // namespace hashery
