#pragma once

// The slab index: each bucket is a chain of 128-byte slabs, seven slots and a link. The heads come
// first in one array, and the pool of overflow slabs after them, so the pool grows with no rebuild.
//
// A new key takes the first empty slot of its chain, an erased one included. That cannot store a
// key twice, because only keys known to be absent are added. A thread at the end of a full chain
// locks the link, takes a slab and writes the link; the others look again. Slabs return to the pool
// only in a rebuild, which an empty pool leads to.

#include <cstdint>

#include "engine/index/search.h"

namespace hashery::slab {

struct Layout {
  static constexpr int kSlots = 8;
  // The last slot is the link: its row is the number of the next slab.
  static constexpr int kKeySlots = kSlots - 1;
  static constexpr uint64_t kVacatedWord = Slot::kEmptyWord;
  static constexpr bool kAlwaysHasRoom = false;

  Slot* slots;
  uint64_t heads;

  uint64_t first_buckets() const { return heads; }
  HASHERY_HOST_DEVICE uint32_t First(uint64_t hash) const {
    return static_cast<uint32_t>(ScaleToRange(hash, heads));
  }
  HASHERY_HOST_DEVICE static uint32_t Next(uint64_t /*hash*/, uint32_t /*bucket*/, int /*reads*/,
                                           const BucketScan& scan) {
    return scan.last_slot_row < Slot::kBlocked ? scan.last_slot_row : kNoBucket;
  }
};

struct Add {
  Layout layout;
  NewEntries entries;
  uint32_t pool_size;
  uint32_t* slabs_asked_for;  // More than pool_size means that a key was dropped.

  void Prefetch(int64_t rank) const { PrefetchBucket(layout, entries.At(rank).hash); }

  HASHERY_HOST_DEVICE void operator()(int64_t rank, bool active) const {
    active = active && entries.Has(rank);
    const Slot entry = active ? entries.At(rank) : Slot{};
    uint32_t slab = active ? layout.First(entry.hash) : kNoBucket;
    while (AnyInWarp(slab != kNoBucket)) {
      const BucketScan scan = ScanBucket<Layout::kSlots>(layout.slots, slab, {});
      if (slab != kNoBucket) slab = Visit(slab, scan, entry);
    }
  }

  // Returns the slab to read next.
  HASHERY_HOST_DEVICE uint32_t Visit(uint32_t slab, const BucketScan& scan,
                                     const Slot& entry) const {
    Slot* slots = layout.slots + uint64_t{slab} * Layout::kSlots;
    for (uint32_t left = scan.empties & ((1U << Layout::kKeySlots) - 1); left != 0;
         left &= left - 1) {
      if (FillSlot(slots + LowestBit(left), entry, entries.allow_wide_claim).empty())
        return kNoBucket;
    }
    if (scan.last_slot_row < Slot::kBlocked) return scan.last_slot_row;

    uint64_t* link = &slots[Layout::kKeySlots].rest_and_row;
    if (AtomicCompareAndSwap(link, Slot::kEmptyWord, Slot::kBlockedWord) != Slot::kEmptyWord)
      return slab;
    const uint32_t taken = AtomicAdd(slabs_asked_for, uint32_t{1});
    const uint32_t next =
        taken < pool_size ? static_cast<uint32_t>(layout.heads) + taken : kNoBucket;
    AtomicStore(link, next == kNoBucket ? Slot::kEmptyWord : uint64_t{next} << 32);
    return next;
  }
};

}  // namespace hashery::slab
