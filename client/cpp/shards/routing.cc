#include "client/cpp/shards/routing.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "engine/core/internal/cores.h"
#include "engine/core/shard.h"
#include "engine/core/shard_routing.h"

namespace hashery::internal {
namespace {

constexpr int64_t kChunkLength = 4096;
constexpr int64_t kRowWidth = sizeof(int64_t);
// Less than this is done before another thread would wake.
constexpr int64_t kBytesForEachThread = int64_t{512} << 10;
constexpr int kMostRoutingThreads = 8;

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

using ChunkOfShards = std::array<uint16_t, kChunkLength>;

#ifdef __x86_64__
// Routes a whole chunk of the commonest keys. Only AVX-512 multiplies several of them at once.
__attribute__((target("avx512dq,avx512bw,avx512vl"), flatten)) void RouteWithAvx512(
    const std::byte* __restrict keys, int shards, uint16_t* __restrict chosen) {
  for (int64_t i = 0; i < kChunkLength; ++i) {
    chosen[i] =
        static_cast<uint16_t>(ShardOfKey({keys + i * sizeof(uint64_t), sizeof(uint64_t)}, shards));
  }
}

bool HasAvx512() {
  return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl");
}
#endif

// Lists the offsets of the first `length` elements, shard after shard, and counts each shard's.
void SortByCounting(const ChunkOfShards& chosen, int64_t length, std::span<int64_t> counts,
                    uint16_t* sorted) {
  std::array<int32_t, kMaxShards> next;  // NOLINT(*-member-init)
  std::fill_n(next.begin(), counts.size(), 0);
  for (int64_t i = 0; i < length; ++i) ++next[chosen[i]];
  std::copy_n(next.begin(), counts.size(), counts.begin());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), 0);
  for (int64_t i = 0; i < length; ++i) sorted[next[chosen[i]]++] = static_cast<uint16_t>(i);
}

#ifdef __SSE2__
constexpr int kMostShardsToSift = 16;
constexpr int kSiftedTogether = 8;

// For each byte, which of its bits are set.
struct SetBits {
  constexpr SetBits() {
    for (size_t byte = 0; byte < counts.size(); ++byte) {
      for (uint16_t bit = 0; bit < kSiftedTogether; ++bit) {
        if ((byte >> bit & 1) != 0) lists[byte][counts[byte]++] = bit;
      }
    }
  }

  std::array<std::array<uint16_t, kSiftedTogether>, 256> lists{};
  std::array<uint8_t, 256> counts{};
};

// The same for a whole chunk, by a pass for each shard that takes eight elements at a time. With
// few shards that is far quicker, since a counter that was just stored holds up the next load.
void SortBySifting(const ChunkOfShards& chosen, std::span<int64_t> counts, uint16_t* sorted) {
  static constexpr SetBits kSetBits;
  const auto load = [](const uint16_t* eight) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(eight));
  };
  // Each store writes eight offsets, however few of them count.
  std::array<uint16_t, kChunkLength + kSiftedTogether> listed;  // NOLINT(*-member-init)
  uint16_t* end = listed.data();
  for (size_t shard = 0; shard < counts.size(); ++shard) {
    const uint16_t* const start = end;
    const __m128i wanted = _mm_set1_epi16(static_cast<int16_t>(shard));
    __m128i first = _mm_setzero_si128();
    const auto append = [&](int matches) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(end),
                       _mm_add_epi16(first, load(kSetBits.lists[matches].data())));
      end += kSetBits.counts[matches];
      first = _mm_add_epi16(first, _mm_set1_epi16(kSiftedTogether));
    };
    for (int64_t i = 0; i < kChunkLength; i += int64_t{2} * kSiftedTogether) {
      const int matches = _mm_movemask_epi8(
          _mm_packs_epi16(_mm_cmpeq_epi16(load(&chosen[i]), wanted),
                          _mm_cmpeq_epi16(load(&chosen[i + kSiftedTogether]), wanted)));
      append(matches & 0xff);
      append(matches >> kSiftedTogether);
    }
    counts[shard] = end - start;
  }
  std::copy_n(listed.begin(), kChunkLength, sorted);
}
#endif

void SortByShard(const ChunkOfShards& chosen, int64_t length, std::span<int64_t> counts,
                 uint16_t* sorted) {
#ifdef __SSE2__
  if (length == kChunkLength && std::ssize(counts) <= kMostShardsToSift) {
    return SortBySifting(chosen, counts, sorted);
  }
#endif
  SortByCounting(chosen, length, counts, sorted);
}

}  // namespace

Routing Routing::ByKey(const TensorView& keys, int shards, Workers& workers) {
  const int64_t key_bytes = std::ssize(keys.data) / std::max<int64_t>(keys.length(), 1);
  const auto route = [&](int64_t first, std::span<uint16_t> chosen) {
#ifdef __x86_64__
    if (key_bytes == sizeof(uint64_t) && chosen.size() == kChunkLength && HasAvx512()) {
      return RouteWithAvx512(keys.data.data() + first * key_bytes, shards, chosen.data());
    }
#endif
    WithWidth(key_bytes, [&](auto width) {
      const std::byte* key = keys.data.data() + first * key_bytes;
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
      chunks_((length + kChunkLength - 1) / kChunkLength),
      workers_(&workers),
      offsets_(new uint16_t[length]),
      starts_((chunks_ + 1) * shards) {
  ForEachChunk(kRowWidth, [&](int64_t chunk) {
    const int64_t first = chunk * kChunkLength;
    const int64_t count = std::min(kChunkLength, length - first);
    ChunkOfShards chosen;  // NOLINT(*-member-init): `route` fills it.
    route(first, std::span(chosen).first(count));
    SortByShard(chosen, count, std::span(starts_).subspan((chunk + 1) * shards, shards),
                offsets_.get() + first);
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
  workers_->ForEach((chunks_ + together - 1) / together,
                    std::min(kMostRoutingThreads, UsableCores()), take);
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
