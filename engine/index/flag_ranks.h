#pragma once

#include "engine/core/internal/arithmetic.h"
#include "engine/device/executor.h"
#include "engine/index/keys.h"

namespace hashery {

// The flags of 32 neighbouring elements, and how many are set before them. At a quarter of a byte
// an element these stay in the cache, so any element's rank is had without a trip to memory.
struct alignas(8) FlagGroup {
  static constexpr int kSize = 32;

  uint32_t flags;
  uint32_t before;

  HASHERY_HOST_DEVICE static FlagGroup Of(const FlagGroup* groups, int64_t i) {
    return groups[i >> 5];
  }
  HASHERY_HOST_DEVICE bool IsSet(int64_t i) const { return (flags >> (i & (kSize - 1)) & 1) != 0; }
  HASHERY_HOST_DEVICE int64_t RankOf(int64_t i) const {
    return before + CountBits(flags & ((1U << (i & (kSize - 1))) - 1));
  }
};

struct RankFlagGroups {
  Keys bytes;  // One key for each group, to read eight flags at a time.
  int64_t count;
  FlagGroup* groups;

  HASHERY_HOST_DEVICE uint32_t FlagsOf(int64_t group) const {
    const int64_t first = group * FlagGroup::kSize;
    uint32_t flags = 0;
    if (first + FlagGroup::kSize > count) {
      for (int k = 0; first + k < count; ++k) {
        flags |= static_cast<uint32_t>(bytes.data()[first + k]) << k;
      }
      return flags;
    }
    // The product gathers the low bit of each byte in the top byte.
    for (int k = 0; k < FlagGroup::kSize; k += 8) {
      flags |= static_cast<uint32_t>(bytes.Word(group, k) * 0x0102040810204080 >> 56) << k;
    }
    return flags;
  }
  HASHERY_HOST_DEVICE uint64_t Count(int64_t group) const { return CountBits(FlagsOf(group)); }
  HASHERY_HOST_DEVICE void Emit(int64_t group, uint64_t before, uint64_t /*own*/) const {
    groups[group] = {FlagsOf(group), static_cast<uint32_t>(before)};
  }
};

// Fills the groups, waits for the device, and returns how many flags are set.
inline absl::StatusOr<int64_t> RankFlags(Device& device, const bool* flags, int64_t count,
                                         FlagGroup* groups) {
  return ScanAndCount(device, CeilDiv(count, FlagGroup::kSize),
                      RankFlagGroups{Keys(flags, FlagGroup::kSize), count, groups});
}

}  // namespace hashery
