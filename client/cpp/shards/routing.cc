#include "client/cpp/shards/routing.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "client/cpp/shards/vector_routing.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/cores.h"
#include "engine/core/shard.h"
#include "engine/core/shard_routing.h"

namespace hashery::internal {
namespace {

constexpr int64_t kRowWidth = sizeof(int64_t);
// Less than this is done before another thread would wake.
constexpr int64_t kBytesForEachThread = int64_t{256} << 10;
constexpr int kMostRoutingThreads = 12;

// Gives the common widths as constants, so that a copy or a hash is a few instructions.
template <typename Loop>
void WithWidth(int64_t width, const Loop& loop) {
  switch (width) {
    case 1:
      return loop(std::integral_constant<size_t, 1>());
    case 4:
      return loop(std::integral_constant<size_t, 4>());
    case 8:
      return loop(std::integral_constant<size_t, 8>());
    case 12:
      return loop(std::integral_constant<size_t, 12>());
    case 16:
      return loop(std::integral_constant<size_t, 16>());
    default:
      return loop(static_cast<size_t>(width));
  }
}

// Lists the offsets of a chunk's elements, shard after shard, and counts each shard's.
void SortByCounting(std::span<const uint16_t> chosen, std::span<int64_t> counts, uint16_t* sorted) {
  std::array<int32_t, kMaxShards> next;  // NOLINT(*-member-init)
  std::fill_n(next.begin(), counts.size(), 0);
  for (const uint16_t shard : chosen) ++next[shard];
  std::copy_n(next.begin(), counts.size(), counts.begin());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), 0);
  for (size_t i = 0; i < chosen.size(); ++i) sorted[next[chosen[i]]++] = static_cast<uint16_t>(i);
}

}  // namespace

Routing Routing::ByKey(const TensorView& keys, int shards, Workers& workers) {
  const int64_t key_bytes = std::ssize(keys.data) / std::max<int64_t>(keys.length(), 1);
  const auto route = [&](int64_t first, std::span<uint16_t> chosen) {
    const std::byte* const start = keys.data.data() + first * key_bytes;
    if (RouteWithVectors(start, key_bytes, shards, chosen)) return;
    WithWidth(key_bytes, [&](auto width) {
      const std::byte* key = start;
      for (uint16_t& shard : chosen) {
        shard = static_cast<uint16_t>(ShardOfKey({key, static_cast<size_t>(width)}, shards));
        key += width;
      }
    });
  };
  return {keys.length(), shards, workers, route};
}

Routing Routing::ByRow(const TensorView& rows, int shards, Workers& workers) {
  int64_t highest = 0;
  for (int64_t i = 0; i < rows.length(); ++i)
    highest = std::max(highest, LoadRow(rows.data.data(), i));
  const auto route = [&](int64_t first, std::span<uint16_t> chosen) {
    for (uint16_t& shard : chosen) {
      const int64_t row = LoadRow(rows.data.data(), first++);
      shard = static_cast<uint16_t>((row < 0 ? highest : row) % shards);
    }
  };
  return {rows.length(), shards, workers, route};
}

Routing::Routing(int64_t length, int shards, Workers& workers, Route route)
    : length_(length),
      shards_(shards),
      chunks_(CeilDiv(length, kChunkLength)),
      workers_(&workers),
      offsets_(new uint16_t[length]),
      starts_((chunks_ + 1) * shards) {
  ForEachChunk(kRowWidth, [&](int64_t chunk) {
    const int64_t first = chunk * kChunkLength;
    const int64_t count = std::min(kChunkLength, length - first);
    std::array<uint16_t, kChunkLength> space;  // NOLINT(*-member-init): `route` fills it.
    const std::span<uint16_t> chosen = std::span(space).first(count);
    const std::span<int64_t> counts = std::span(starts_).subspan((chunk + 1) * shards, shards);
    uint16_t* const sorted = offsets_.get() + first;
    route(first, chosen);
    if (!SortWithVectors(chosen, counts, sorted)) SortByCounting(chosen, counts, sorted);
  });
  for (size_t i = shards; i < starts_.size(); ++i) starts_[i] += starts_[i - shards];
}

void Routing::Split(const std::byte* whole, int64_t width,
                    std::span<std::byte* const> parts) const {
  ForEachRun(width, [&](Run run) {
    WithWidth(width, [&](auto bytes) {
      const std::byte* const from = whole + run.chunk_start * width;
      std::byte* to = parts[run.shard] + run.start_in_part * width;
      for (const size_t offset : run.offsets) {
        std::memcpy(to, from + offset * bytes, bytes);
        to += bytes;
      }
    });
  });
}

void Routing::Join(std::span<const std::byte* const> parts, int64_t width, std::byte* whole) const {
  ForEachRun(width, [&](Run run) {
    WithWidth(width, [&](auto bytes) {
      const std::byte* from = parts[run.shard] + run.start_in_part * width;
      std::byte* const to = whole + run.chunk_start * width;
      for (const size_t offset : run.offsets) {
        std::memcpy(to + offset * bytes, from, bytes);
        from += bytes;
      }
    });
  });
}

void Routing::SplitRows(const std::byte* whole, std::span<std::byte* const> parts) const {
  ForEachRun(kRowWidth, [&](Run run) {
    for (const int64_t offset : run.offsets) {
      const int64_t row = LoadRow(whole, run.chunk_start + offset);
      StoreRow(row < 0 ? -1 : row / shards_, parts[run.shard], run.start_in_part++);
    }
  });
}

void Routing::JoinRows(std::span<const std::byte* const> parts, std::byte* whole) const {
  ForEachRun(kRowWidth, [&](Run run) {
    // Locals, which the stores cannot change.
    const std::byte* const from = parts[run.shard];
    std::byte* const to = whole + run.chunk_start * kRowWidth;
    const int shards = shards_;
    int64_t position = run.start_in_part;
    for (const int64_t offset : run.offsets) {
      StoreRow(GlobalRow(LoadRow(from, position++), run.shard, shards), to, offset);
    }
  });
}

void Routing::ForEachChunk(int64_t width, absl::FunctionRef<void(int64_t)> step) const {
  const int64_t together =
      std::max<int64_t>(kBytesForEachThread / kChunkLength / std::max<int64_t>(width, 1), 1);
  const auto take = [&](int64_t task) {
    const int64_t end = std::min((task + 1) * together, chunks_);
    for (int64_t chunk = task * together; chunk < end; ++chunk) step(chunk);
  };
  if (chunks_ <= together) return take(0);
  workers_->ForEach(CeilDiv(chunks_, together), std::min(kMostRoutingThreads, UsableCores()), take);
}

void Routing::ForEachRun(int64_t width, absl::FunctionRef<void(Run)> step) const {
  ForEachChunk(width, [&](int64_t chunk) {
    const uint16_t* offsets = offsets_.get() + chunk * kChunkLength;
    for (int shard = 0; shard < shards_; ++shard) {
      const int64_t start = starts_[chunk * shards_ + shard];
      const auto count = static_cast<size_t>(starts_[(chunk + 1) * shards_ + shard] - start);
      if (count > 0) step({shard, start, chunk * kChunkLength, {offsets, count}});
      offsets += count;
    }
  });
}

}  // namespace hashery::internal
