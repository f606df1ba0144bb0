#include "engine/device/cuda/pinned_pool.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>

#include "engine/core/arithmetic.h"
#include "engine/core/byte_size.h"
#include "engine/core/status.h"
#include "engine/device/cpu/host_memory.h"

namespace hashery::gpu {
namespace {

constexpr int64_t kSmallestBlock = int64_t{64} << 10;
constexpr int64_t kLargestBlock = int64_t{256} << 20;
constexpr int64_t kMostIdleBytes = int64_t{1} << 30;

int64_t BlockSize(int64_t bytes) { return NextPowerOfTwo(std::max(bytes, kSmallestBlock)); }

}  // namespace

PinnedPool::~PinnedPool() {
  for (const auto& [size, data] : idle_) cudaFreeHost(data);
}

absl::StatusOr<void*> PinnedPool::Allocate(int64_t bytes) {
  if (bytes > kLargestBlock) return AllocateHostMemory(bytes);
  const int64_t size = BlockSize(bytes);
  std::unique_lock lock(mutex_);
  if (const auto block = idle_.extract(size)) {
    idle_bytes_ -= size;
    return block.mapped();
  }
  lock.unlock();
  void* data = nullptr;
  if (cudaMallocHost(&data, size) == cudaSuccess) return data;
  return ResourceExhausted("cannot pin ", FormatByteSize(size),
                           " of host memory: ", cudaGetErrorString(cudaGetLastError()));
}

void PinnedPool::Free(void* data, int64_t bytes) {
  if (bytes > kLargestBlock) return std::free(data);
  const std::lock_guard lock(mutex_);
  idle_.emplace(BlockSize(bytes), data);
  idle_bytes_ += BlockSize(bytes);
  while (idle_bytes_ > kMostIdleBytes) {
    const auto largest = idle_.extract(std::prev(idle_.end()));
    idle_bytes_ -= largest.key();
    cudaFreeHost(largest.mapped());
  }
}

}  // namespace hashery::gpu
