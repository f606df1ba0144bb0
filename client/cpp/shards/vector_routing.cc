#include "client/cpp/shards/vector_routing.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <array>

#include "engine/core/shard_routing.h"

namespace hashery::internal {

#ifdef __x86_64__
namespace {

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

// Only AVX-512 multiplies several 64-bit numbers at once.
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

}  // namespace

bool RouteWithVectors(const std::byte* keys, int64_t key_bytes, int shards,
                      std::span<uint16_t> chosen) {
  if (key_bytes != sizeof(uint64_t) || chosen.size() != kChunkLength || !HasAvx512()) return false;
  RouteWithAvx512(keys, shards, chosen.data());
  return true;
}

// A pass for each shard takes eight elements at a time. With few shards that is far quicker than a
// counting sort, in which a counter that was just stored holds up the next load.
bool SortWithVectors(std::span<const uint16_t> chosen, std::span<int64_t> counts,
                     uint16_t* sorted) {
  if (chosen.size() != kChunkLength || std::ssize(counts) > kMostShardsToSift) return false;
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
  return true;
}

#else

bool RouteWithVectors(const std::byte*, int64_t, int, std::span<uint16_t>) { return false; }
bool SortWithVectors(std::span<const uint16_t>, std::span<int64_t>, uint16_t*) { return false; }

#endif

}  // namespace hashery::internal
