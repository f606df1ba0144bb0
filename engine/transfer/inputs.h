#pragma once

#include <span>
#include <vector>

#include "engine/batching/job_context.h"
#include "engine/core/tensor.h"

// The way of a request's tensors to the device. Most steps read their inputs more than once, and
// are then never given memory that another process can change.

namespace hashery {

// These two run on the caller's thread, before the request is queued.

// For a tensor whose values are checked: makes it private, and puts it in host memory.
absl::Status MakeReadable(Device& device, TensorView& tensor);
// Moves the large ones to a GPU while it computes for others, if there is memory to spare.
absl::Status SendAhead(JobContext& context, std::span<TensorView> tensors);

// The arrays of one batch, where steps can read them.
class Inputs {
 public:
  using Arrays = std::span<const TensorView>;

  // A find trusts nothing about its keys, so rewriting them can only spoil the caller's own result.
  enum class Rewrites : uint8_t { kHarmful, kHarmless };

  // Joins the first array of each part, then the second, and so on. Copies are queued, so the
  // caller waits for the device before it drops this object or the parts.
  static absl::StatusOr<Inputs> Upload(Device& device, std::span<const Arrays> parts,
                                       Rewrites rewrites = Rewrites::kHarmful);
  static absl::StatusOr<Inputs> Upload(Device& device, Arrays arrays) {
    return Upload(device, {&arrays, 1});
  }
  static absl::StatusOr<Inputs> Upload(Device& device, const TensorView& array) {
    return Upload(device, Arrays(&array, 1));
  }

  template <typename T = std::byte>
  const T* on_device(size_t array) const {
    return reinterpret_cast<const T*>(addresses_[array]);
  }

 private:
  std::vector<const std::byte*> addresses_;
  Buffer<std::byte> on_host_;
  Buffer<std::byte> on_device_;
};

// Pairs column numbers with the device's arrays from `first_array` on.
template <typename Column, typename Arrays>
std::vector<Column> ColumnsAt(const Arrays& arrays, const std::vector<int>& numbers,
                              size_t first_array) {
  std::vector<Column> columns;
  columns.reserve(numbers.size());
  for (const int number : numbers) columns.push_back({number, arrays.on_device(first_array++)});
  return columns;
}

}  // namespace hashery
