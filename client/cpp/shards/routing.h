#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/calls/workers.h"
#include "engine/core/tensor.h"

namespace hashery::internal {

// The row in a whole table of a row in one of its shards. A miss stays one.
constexpr int64_t GlobalRow(int64_t local_row, int shard, int shards) {
  return local_row < 0 ? -1 : local_row * shards + shard;
}

// An element of an int64 tensor, which may have any alignment.
inline int64_t LoadRow(const std::byte* rows, int64_t position) {
  int64_t row = 0;
  std::memcpy(&row, rows + position * sizeof(row), sizeof(row));
  return row;
}

inline void StoreRow(int64_t row, std::byte* rows, int64_t position) {
  std::memcpy(rows + position * sizeof(row), &row, sizeof(row));
}

// Copies a shard's rows, and makes them global.
inline void CopyAsGlobalRows(const std::byte* from, int64_t count, int shard, int shards,
                             std::byte* to) {
  for (int64_t i = 0; i < count; ++i) StoreRow(GlobalRow(LoadRow(from, i), shard, shards), to, i);
}

// Which shard each element of a call goes to, and the copies between a whole tensor and its parts.
// A part keeps the order of its elements.
//
// The elements are taken in chunks that fit the cache, and each chunk is sorted by shard on its
// own. A copy thus passes over the whole tensor once, however many shards there are, and threads
// share nothing but the table of where each chunk starts in each part. Tensors are on the host, at
// any alignment. A list of parts has an entry for each shard, which is unused if it has no
// elements.
class Routing {
 public:
  // `workers` help with large calls, and must outlive the routing.
  static Routing ByKey(const TensorView& keys, int shards, Workers& workers);
  // Negative rows, which no shard has, go with the highest row, so that they need no other shard.
  static Routing ByRow(const TensorView& rows, int shards, Workers& workers);

  int shards() const { return shards_; }
  int64_t length() const { return length_; }
  int64_t LengthOf(int shard) const { return starts_[starts_.size() - shards_ + shard]; }

  // An element has `width` bytes.
  void Split(const std::byte* whole, int64_t width, std::span<std::byte* const> parts) const;
  void Join(std::span<const std::byte* const> parts, int64_t width, std::byte* whole) const;
  // The same for rows, which are global in the whole and local in the parts.
  void SplitRows(const std::byte* whole, std::span<std::byte* const> parts) const;
  void JoinRows(std::span<const std::byte* const> parts, std::byte* whole) const;

 private:
  // One shard's elements in one chunk.
  struct Run {
    int shard;
    int64_t start_in_part;
    int64_t chunk_start;
    std::span<const uint16_t> offsets;  // From the chunk's start.
  };
  // Writes the shards of the elements from `first` on.
  using Route = absl::FunctionRef<void(int64_t first, std::span<uint16_t> shards)>;

  Routing(int64_t length, int shards, Workers& workers, Route route);

  void ForEachChunk(int64_t width, absl::FunctionRef<void(int64_t)> step) const;
  void ForEachRun(int64_t width, absl::FunctionRef<void(Run)> step) const;

  int64_t length_;
  int shards_;
  int64_t chunks_;
  Workers* workers_;
  std::unique_ptr<uint16_t[]> offsets_;  // NOLINT(*-avoid-c-arrays): a vector would zero them.
  // For each chunk, and then for the end: how many elements each shard has before it.
  std::vector<int64_t> starts_;
};

}  // namespace hashery::internal
