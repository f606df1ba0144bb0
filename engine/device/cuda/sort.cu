#include <cub/device/device_radix_sort.cuh>

#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/resident_sort.cuh"

namespace hashery::gpu {
namespace {

__global__ void EmptyKernel() {}

// With no scratch, CUB only reports how much it needs.
template <typename Key>
cudaError_t SortWithCub(SortJob<Key>& job, bool has_values, cudaStream_t stream) {
  cub::DoubleBuffer<Key> keys(job.keys, job.spare_keys);
  cub::DoubleBuffer<uint32_t> values(job.values, job.spare_values);
  size_t scratch_bytes = job.scratch_bytes;
  const auto count = static_cast<int>(job.count);
  cudaError_t error = cudaSuccess;
  if (has_values) {
    error = cub::DeviceRadixSort::SortPairs(job.scratch, scratch_bytes, keys, values, count,
                                            job.begin_bit, job.end_bit, stream);
  } else if constexpr (sizeof(Key) == sizeof(uint64_t)) {
    error = cub::DeviceRadixSort::SortKeys(job.scratch, scratch_bytes, keys, count, job.begin_bit,
                                           job.end_bit, stream);
  }
  if (keys.selector != 0) job.SwapWithSpares();
  job.scratch_bytes = static_cast<int64_t>(scratch_bytes);
  return error;
}

template <typename Key>
int64_t ScratchBytes(CudaDevice& device, int64_t count) {
  int64_t bytes = resident_sort::ScratchBytes(count);
  for (const bool has_values : {true, false}) {
    SortJob<Key> job{.count = count, .end_bit = 8 * sizeof(Key)};
    device.Record(SortWithCub(job, has_values, device.stream()));
    bytes = std::max(bytes, job.scratch_bytes);
  }
  return bytes;
}

template <typename Key>
void SortOn(CudaDevice& device, SortJob<Key>& job) {
  if (resident_sort::TryToSort<resident_sort::ShortBlock<Key>>(device, job)) return;
  if (resident_sort::TryToSort<resident_sort::LongBlock<Key>>(device, job)) return;
  device.Record(SortWithCub(job, job.values != nullptr, device.stream()));
}

}  // namespace

cudaError_t DescribeKernels(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, EmptyKernel);
}

int64_t CudaDevice::SortScratchBytes(int64_t count, int key_bytes) {
  const bool is_wide = key_bytes == sizeof(uint64_t);
  const auto ask = is_wide ? ScratchBytes<uint64_t> : ScratchBytes<uint32_t>;
  // Asking CUB takes as long as a launch, and the scratch is small beside the keys.
  const int bits = BitWidth(std::max<int64_t>(count, 1) - 1);
  std::atomic<int64_t>& known = sort_scratch_bytes_.at(is_wide).at(bits);
  if (known == 0) known = ask(*this, std::min<int64_t>(int64_t{1} << bits, INT32_MAX));
  return known;
}

void CudaDevice::Sort(SortJob<uint32_t>& job) { SortOn(*this, job); }
void CudaDevice::Sort(SortJob<uint64_t>& job) { SortOn(*this, job); }

}  // namespace hashery::gpu
