#pragma once

#include <memory>

#include "absl/container/inlined_vector.h"
#include "engine/batching/job_context.h"
#include "engine/core/tensor.h"
#include "engine/storage/frames.h"

namespace hashery {

inline constexpr int64_t kArrayAlignment = 256;
// Up to this size, it is quicker for steps to use the host's pinned memory than to copy it.
inline constexpr int64_t kLargestMappedBytes = int64_t{64} << 10;
// From this size on, a copy to or from a GPU is worth making beside the device's work.
inline constexpr int64_t kLargeTensorBytes = int64_t{256} << 10;

using ArrayBytes = absl::InlinedVector<int64_t, 4>;

// Where arrays of these sizes start in one block, and then where the block ends.
ArrayBytes ArrayOffsets(const ArrayBytes& array_bytes);

// Points `tensor` at a private copy in pinned memory. The copy is queued, so the caller keeps the
// former owner, which this returns, until it has waited for the device.
absl::StatusOr<Owner> QueueCopyToHost(Device& device, TensorView& tensor);

// Null unless the GPU has memory to spare for a tensor that is copied outside a turn.
Allowance::Share ShareInTransit(JobContext& context, int64_t bytes);

// The host memory that a result keeps alive, which may be that of a whole merged batch.
int64_t BytesHeldBy(const TensorView& result);

// Null unless a result of this size should stay on the GPU, for its caller to fetch.
Allowance::Share ShareToStayOnGpu(JobContext& context, Caller::Fetches fetches, int64_t bytes);

// Arrays that steps write and a caller reads. They are written straight to host memory if they are
// small or the device is the CPU. Otherwise they cross in one copy, or stay on the GPU.
class Outputs {
 public:
  // The first `read_by_host` arrays reach the host whatever the caller fetches.
  static absl::StatusOr<Outputs> Create(JobContext& context, const ArrayBytes& array_bytes,
                                        Caller::Fetches fetches = Caller::Fetches::kNothing,
                                        size_t read_by_host = 0);

  // In a caller's buffer, which steps must be able to reach and which must be large enough.
  static Outputs In(Device& device, const ArrayBytes& array_bytes, const SharedRange& reply_buffer);

  template <typename T = std::byte>
  T* on_device(size_t array) const {
    return reinterpret_cast<T*>(for_steps_ + offsets_[array]);
  }

  bool are_all_on_gpu() const {
    return offsets_.back() == 0 || (arrays_on_host_ == 0 && device_memory_kind_ == Memory::kGpu);
  }

  // The copy is queued, so the caller waits for the device before it reads or drops this object.
  void Download() const;

  // Part of an array. The view owns its memory.
  TensorView View(size_t array, const TensorType& element, int64_t first, int64_t count) const;

 private:
  explicit Outputs(Device& device) : device_(&device) {}

  Device* device_;
  ArrayBytes offsets_;
  size_t arrays_on_host_ = 0;
  std::byte* for_steps_ = nullptr;
  std::shared_ptr<Buffer<std::byte>> on_host_;
  Owner device_memory_;
  Memory device_memory_kind_ = Memory::kGpu;
};

}  // namespace hashery
