#pragma once

// The linear index: a power of two of buckets, each four slots in 64 bytes, which the memory system
// delivers for the price of one. A key lives in the first slot that was empty, counting from the
// start of the bucket that the top bits of its hash choose.
//
// Invariants:
//  - A slot goes from empty to live to blocked, and back only when the whole index is cleared. So a
//    probe ends at the first bucket with an empty slot.
//  - At most 5/8 of the slots are not empty, so every probe ends.

#include <cstdint>

#include "engine/index/search.h"

namespace hashery::linear {

struct Layout {
  static constexpr int kSlots = 4;
  static constexpr int kKeySlots = kSlots;
  static constexpr uint64_t kVacatedWord = Slot::kBlockedWord;
  static constexpr bool kAlwaysHasRoom = true;

  Slot* slots;
  uint32_t bucket_mask;
  int hash_shift;

  // `buckets` is a power of two.
  static Layout Of(Slot* slots, uint64_t buckets) {
    const auto last_bucket = static_cast<uint32_t>(buckets - 1);
    return {slots, last_bucket, 64 - BitWidth(last_bucket)};
  }

  uint64_t first_buckets() const { return uint64_t{bucket_mask} + 1; }
  HASHERY_HOST_DEVICE uint32_t First(uint64_t hash) const {
    return static_cast<uint32_t>(hash >> hash_shift);
  }
  HASHERY_HOST_DEVICE uint32_t After(uint32_t bucket) const { return (bucket + 1) & bucket_mask; }
  HASHERY_HOST_DEVICE uint32_t Next(uint64_t /*hash*/, uint32_t bucket, int /*reads*/,
                                    const BucketScan& scan) const {
    return scan.last_slot_row == Slot::kEmpty ? kNoBucket : After(bucket);
  }
  HASHERY_HOST_DEVICE Slot* SlotsOf(uint32_t bucket) const {
    return slots + uint64_t{bucket} * kSlots;
  }
};

struct Add {
  Layout layout;
  NewEntries entries;

  void Prefetch(int64_t rank) const { PrefetchBucket(layout, entries.At(rank).hash); }
  HASHERY_HOST_DEVICE void operator()(int64_t rank) const {
    if (!entries.Has(rank)) return;
    const Slot entry = entries.At(rank);
    for (uint32_t bucket = layout.First(entry.hash);; bucket = layout.After(bucket)) {
      Slot* slots = layout.SlotsOf(bucket);
      int k = 0;
      HASHERY_UNROLL
      for (int j = 0; j < Layout::kSlots; ++j) k += LoadSlot(slots + j).empty() ? 0 : 1;
      for (; k < Layout::kSlots; ++k) {
        if (FillSlot(slots + k, entry, entries.allow_wide_claim).empty()) return;
      }
    }
  }
};

}  // namespace hashery::linear
