#include <cub/device/device_radix_sort.cuh>

#include "engine/device/cuda/cuda_device.h"

namespace hashery::gpu {
namespace {

__global__ void EmptyKernel() {}

// With no scratch, CUB only reports how much it needs.
template <typename Key>
cudaError_t SortWithCub(SortJob<Key>& job, cudaStream_t stream) {
  cub::DoubleBuffer<Key> keys(job.keys, job.spare_keys);
  cub::DoubleBuffer<uint32_t> values(job.values, job.spare_values);
  size_t scratch_bytes = job.scratch_bytes;
  const cudaError_t error = cub::DeviceRadixSort::SortPairs(job.scratch, scratch_bytes, keys,
                                                            values, static_cast<int>(job.count),
                                                            job.begin_bit, job.end_bit, stream);
  job.keys = keys.Current();
  job.spare_keys = keys.Alternate();
  job.values = values.Current();
  job.spare_values = values.Alternate();
  job.scratch_bytes = static_cast<int64_t>(scratch_bytes);
  return error;
}

template <typename Key>
int64_t ScratchBytes(CudaDevice& device, int64_t count) {
  SortJob<Key> job{.count = count, .end_bit = 8 * sizeof(Key)};
  device.Record(SortWithCub(job, device.stream()));
  return job.scratch_bytes;
}

}  // namespace

cudaError_t CheckKernelsLoad() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, EmptyKernel);
}

int64_t CudaDevice::SortScratchBytes(int64_t count, int key_bytes) {
  return key_bytes == sizeof(uint32_t) ? ScratchBytes<uint32_t>(*this, count)
                                       : ScratchBytes<uint64_t>(*this, count);
}

void CudaDevice::Sort(SortJob<uint32_t>& job) { Record(SortWithCub(job, stream())); }
void CudaDevice::Sort(SortJob<uint64_t>& job) { Record(SortWithCub(job, stream())); }

}  // namespace hashery::gpu
