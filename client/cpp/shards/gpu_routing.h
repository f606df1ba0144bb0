#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/gpu/gpu.h"
#include "engine/core/tensor.h"

namespace hashery::internal {

// Does the job of a Routing for tensors on a GPU. Its copies are only queued, on the GPU's stream.
// The kernels are in routing.ptx, which the Python client has too.
class GpuRouting {
 public:
  // False past the kernels' limits, or if the driver cannot compile them, as before Volta.
  static bool CanRoute(const Gpu& gpu, int64_t length, int shards);
  static int64_t ScratchBytes(int64_t length, int shards);
  // Waits for the stream.
  static absl::StatusOr<GpuRouting> ByKey(const Gpu& gpu, const TensorView& keys, int shards,
                                          std::shared_ptr<std::byte> scratch);

  int64_t LengthOf(int shard) const { return lengths_[shard]; }

  absl::Status Split(const std::byte* whole, int64_t width,
                     std::span<std::byte* const> parts) const;
  absl::Status Join(std::span<const std::byte* const> parts, int64_t width, std::byte* whole) const;
  absl::Status JoinRows(std::span<const std::byte* const> parts, std::byte* whole) const;

 private:
  enum class Job : uint8_t { kSplit, kJoin, kJoinRows };

  GpuRouting(const Gpu& gpu, int64_t length, int shards, std::shared_ptr<std::byte> scratch)
      : gpu_(gpu), length_(length), lengths_(shards), scratch_(std::move(scratch)) {}

  std::byte* places() const { return scratch_.get(); }
  std::byte* starts() const { return places() + length_ * sizeof(uint32_t); }
  absl::Status Move(Job job, const std::byte* whole, int64_t width,
                    std::span<const std::byte* const> parts) const;

  Gpu gpu_;
  int64_t length_;
  std::vector<int64_t> lengths_;
  std::shared_ptr<std::byte> scratch_;
};

}  // namespace hashery::internal
