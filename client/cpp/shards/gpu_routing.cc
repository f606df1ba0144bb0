#include "client/cpp/shards/gpu_routing.h"

#include <algorithm>
#include <array>
#include <limits>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

constexpr const char* kRoutingPtx =
#include "routing.ptx.inc"
    ;
// The kernels have these built in.
constexpr int64_t kGpuChunkLength = 4096;
constexpr int kMostGpuShards = 256;
constexpr int kWarpThreads = 32;

int64_t GpuChunks(int64_t length) { return CeilDiv(length, kGpuChunkLength); }

}  // namespace

bool GpuRouting::CanRoute(const Gpu& gpu, int64_t length, int shards) {
  return length > 0 && length <= std::numeric_limits<uint32_t>::max() && shards <= kMostGpuShards &&
         gpu.Load(kRoutingPtx).ok();
}

int64_t GpuRouting::ScratchBytes(int64_t length, int shards) {
  return (length + GpuChunks(length) * shards) * int64_t{sizeof(uint32_t)};
}

absl::StatusOr<GpuRouting> GpuRouting::ByKey(const Gpu& gpu, const TensorView& keys, int shards,
                                             std::shared_ptr<std::byte> scratch) {
  const int64_t length = keys.length();
  const int64_t chunks = GpuChunks(length);
  GpuRouting routing(gpu, length, shards, std::move(scratch));
  HASHERY_RETURN_IF_ERROR(gpu.Launch({kRoutingPtx, "route", chunks, kWarpThreads}, keys.data.data(),
                                     length, std::ssize(keys.data) / length, int64_t{shards},
                                     routing.places(), routing.starts()));
  std::vector<uint32_t> table(chunks * shards);
  const std::span<const std::byte> on_host = std::as_bytes(std::span(table));
  HASHERY_RETURN_IF_ERROR(gpu.Copy({routing.starts(), on_host.size()}, table.data()));
  HASHERY_RETURN_IF_ERROR(gpu.Wait());
  for (int shard = 0; shard < shards; ++shard) {
    int64_t& before = routing.lengths_[shard];
    for (uint32_t& count : std::span(table).subspan(shard * chunks, chunks)) {
      before += std::exchange(count, static_cast<uint32_t>(before));
    }
  }
  // The driver has read memory that is not pinned by the time that it returns.
  HASHERY_RETURN_IF_ERROR(gpu.Copy(on_host, routing.starts()));
  return routing;
}

absl::Status GpuRouting::Split(const std::byte* whole, int64_t width,
                               std::span<std::byte* const> parts) const {
  return Move(Job::kSplit, whole, width, parts);
}

absl::Status GpuRouting::Join(std::span<const std::byte* const> parts, int64_t width,
                              std::byte* whole) const {
  return Move(Job::kJoin, whole, width, parts);
}

absl::Status GpuRouting::JoinRows(std::span<const std::byte* const> parts, std::byte* whole) const {
  return Move(Job::kJoinRows, whole, sizeof(int64_t), parts);
}

absl::Status GpuRouting::Move(Job job, const std::byte* whole, int64_t width,
                              std::span<const std::byte* const> parts) const {
  constexpr int kThreads = 256;
  constexpr uintptr_t kLargestUnit = 16;
  if (width == 0) return absl::OkStatus();
  std::array<const std::byte*, kMostGpuShards> addresses{};
  std::ranges::copy(parts, addresses.begin());
  uintptr_t bits = kLargestUnit | width | reinterpret_cast<uintptr_t>(whole);
  for (const std::byte* part : parts) bits |= reinterpret_cast<uintptr_t>(part);
  const auto alignment = static_cast<int64_t>(bits & -bits);
  const int64_t unit = alignment == 2 ? 1 : alignment;
  const int64_t blocks = CeilDiv(length_ * width / unit, kThreads);
  return gpu_.Launch({kRoutingPtx, "move", blocks, kThreads}, static_cast<int64_t>(job), whole,
                     length_, width / unit, unit, std::ssize(lengths_), places(), starts(),
                     addresses);
}

}  // namespace hashery::internal
