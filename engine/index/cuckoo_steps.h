#pragma once

// The cuckoo index: any number of buckets, each four slots in 64 bytes. A key is in one of three
// buckets that its hash chooses, so a lookup makes at most three reads at any load, and erasing
// leaves nothing behind.
//
// In Add, a key takes an empty slot in its first bucket, or else the place of a guest there: a key
// whose first bucket is another. The guest does likewise, and may find that an erase has freed a
// slot at home, which keeps most keys one read away under churn. Failing that, a key takes an empty
// slot in its other buckets, or changes places with a random key of the three, which then looks for
// a slot.
//
// Each move is an atomic exchange, so every key is always either in a slot or in one thread's
// hands. No lookup runs meanwhile. A thread that runs out of moves drops its key and says so, and
// the index is rebuilt from the rows.

#include <cstdint>

#include "engine/index/search.h"

namespace hashery::cuckoo {

inline constexpr int kChoices = 3;

struct Layout {
  static constexpr int kSlots = 4;
  static constexpr int kKeySlots = kSlots;
  static constexpr uint64_t kVacatedWord = Slot::kEmptyWord;
  static constexpr bool kAlwaysHasRoom = false;

  Slot* slots;
  uint64_t buckets;
  // Until a key is erased, a bucket with an empty slot has never sent one elsewhere.
  bool has_gaps = true;

  uint64_t first_buckets() const { return buckets; }
  HASHERY_HOST_DEVICE uint32_t Choice(uint64_t hash, int choice) const {
    return static_cast<uint32_t>(ScaleToRange(choice == 0 ? hash : Mix(hash + choice), buckets));
  }
  HASHERY_HOST_DEVICE uint32_t First(uint64_t hash) const { return Choice(hash, 0); }
  HASHERY_HOST_DEVICE uint32_t Next(uint64_t hash, uint32_t /*bucket*/, int reads,
                                    const BucketScan& scan) const {
    return reads < kChoices && (has_gaps || scan.empties == 0) ? Choice(hash, reads) : kNoBucket;
  }
};

struct Add {
  Layout layout;
  NewEntries entries;
  int most_moves;
  uint32_t* failed;

  void Prefetch(int64_t rank) const { PrefetchBucket(layout, entries.At(rank).hash); }

  HASHERY_HOST_DEVICE uint32_t GuestsIn(uint32_t bucket) const {
    uint32_t guests = 0;
    HASHERY_UNROLL
    for (int k = 0; k < Layout::kSlots; ++k) {
      const uint64_t hash = AtomicLoad(&layout.slots[uint64_t{bucket} * Layout::kSlots + k].hash);
      guests |= layout.First(hash) == bucket ? 0 : 1U << k;
    }
    return guests;
  }

  HASHERY_HOST_DEVICE void operator()(int64_t rank, bool active) const {
    active = active && entries.Has(rank);
    Slot carried = active ? entries.At(rank) : Slot{};
    uint64_t random = carried.hash;
    int choice = 0;
    int moves = 0;
    // A key that a random move put out would only come back for the guest that it made.
    bool walking = false;
    while (AnyInWarp(active)) {
      uint32_t bucket = active ? layout.Choice(carried.hash, choice) : kNoBucket;
      uint32_t places = ScanBucket<Layout::kSlots>(layout.slots, bucket, {}).empties;
      if (active && places == 0 && choice == 0 && !walking) places = GuestsIn(bucket);
      if (!active || (places == 0 && ++choice < kChoices)) continue;

      if (places == 0) {
        walking = true;
        random = Mix(random + 1);
        bucket = layout.Choice(carried.hash, static_cast<int>(ScaleToRange(random, kChoices)));
        places = 1U << (random % Layout::kSlots);
      }
      carried = ExchangeSlot(layout.slots + uint64_t{bucket} * Layout::kSlots + LowestBit(places),
                             carried, entries.allow_wide_claim);
      choice = 0;
      active = !carried.empty() && ++moves <= most_moves;
      if (moves > most_moves) AtomicStore(failed, uint32_t{1});
    }
  }
};

}  // namespace hashery::cuckoo
