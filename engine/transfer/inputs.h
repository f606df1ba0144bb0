#pragma once

#include <span>

#include "absl/container/inlined_vector.h"
#include "engine/batching/job_context.h"
#include "engine/core/tensor.h"

// Brings a request's tensors to the device. Most steps read their inputs more than once, so they
// must not be given memory that another process can change.

namespace hashery {

// These two run on the caller's thread, before the request is queued.

// For a tensor whose values are checked: makes it private, and puts it in host memory.
absl::Status MakeReadable(Device& device, TensorView& tensor);
// Moves the large tensors to a GPU while it works on other requests, if it has memory to spare.
absl::Status SendAhead(JobContext& context, std::span<TensorView* const> tensors);

// The arrays of one batch, where steps can read them.
class Inputs {
 public:
  using Arrays = std::span<TensorView* const>;

  // What it would do if the caller changed a shared tensor during the launch. A find trusts nothing
  // about its keys, so changing them can only spoil that caller's own result.
  // With kHarmless steps may even read host memory, so a verb that reads an input many times says
  // kHarmlessOnDevice.
  enum class Rewrites : uint8_t { kHarmful, kHarmless, kHarmlessOnDevice };

  // Joins the first array of each request, then the second, and so on. Copies are queued, so the
  // caller waits for the device before it drops this object or the tensors.
  static absl::StatusOr<Inputs> Upload(Device& device, std::span<const Arrays> requests,
                                       Rewrites rewrites = Rewrites::kHarmful);

  template <typename T = std::byte>
  const T* on_device(size_t array) const {
    return reinterpret_cast<const T*>(addresses_[array]);
  }

 private:
  absl::InlinedVector<const std::byte*, 3> addresses_;
  Buffer<std::byte> on_host_;
  Buffer<std::byte> on_device_;
};

}  // namespace hashery
