#pragma once

// The linear index: a power of two of buckets, each four slots in 64 bytes, which the memory system
// delivers for the price of one. A key lives in the first slot that was empty, counting from the
// start of the bucket that the top bits of its hash choose.
//
// Invariants:
//  - A slot goes from empty to live to blocked, and back only when the whole index is cleared. So a
//    probe ends at the first bucket with an empty slot.
//  - At most 5/8 of the slots are not empty, so every probe ends.
//
// Claiming inserts a batch deterministically in one pass of random accesses, when all goes well:
//  1. Element i puts an absent key in its slot with the provisional row first_fresh + i. Elements
//     with the same key meet in that slot, and an atomic minimum leaves the earliest. Whoever loses
//     a meeting is marked as not inserted, and notes who won it.
//  2. A scan ranks the winners, which decides their rows.
//  3. Each element works out its row from its own rank, or from that of the one it lost to. A
//     winner whose row is not the provisional one writes it to its slot. If all keys were new and
//     no erased row is waiting, none has to.

#include <cstdint>

#include "engine/device/cache.h"
#include "engine/device/warp.h"
#include "engine/index/flag_ranks.h"
#include "engine/index/search.h"

namespace hashery::linear {

struct Layout {
  static constexpr int kSlots = 4;
  static constexpr int kKeySlots = kSlots;
  static constexpr uint64_t kVacatedWord = Slot::kBlockedWord;

  Slot* slots;
  uint32_t bucket_mask;
  int hash_shift;

  // `buckets` is a power of two.
  static Layout Of(Slot* slots, uint64_t buckets) {
    const auto last_bucket = static_cast<uint32_t>(buckets - 1);
    return {slots, last_bucket, 64 - BitWidth(last_bucket)};
  }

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

// A loser's row, between the first step and the last, is the position that it lost to in this form.
// It is below kNoRow, and its own inverse.
HASHERY_HOST_DEVICE int64_t LostTo(int64_t position) { return -2 - position; }

// Needs exact fingerprints, and `inserted` set to true.
struct Claim {
  Layout layout;
  Keys keys;
  uint64_t seed;
  bool allow_wide_claim;
  int64_t first_fresh;
  int64_t* rows;
  bool* inserted;
  int64_t first_position = 0;

  void Prefetch(int64_t i) const {
    PrefetchBucket(layout, keys.FingerprintOf(first_position + i, seed).hash);
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Fingerprint print = keys.FingerprintOf(first_position + (active ? i : 0), seed);
    // Those that repeat a new key then find it there, and do not all try to put it in.
    LeadersFirst(print.rest, active, [&] { Place(first_position + i, print); });
  }

  HASHERY_HOST_DEVICE void Place(int64_t i, const Fingerprint& print) const {
    const Slot entry = Slot::Of(print, first_fresh + i);
    for (uint32_t bucket = layout.First(entry.hash);; bucket = layout.After(bucket)) {
      Slot* slots = layout.SlotsOf(bucket);
      // Slots before `k` hold other keys, and `seen` is what slot k held.
      int k = Layout::kSlots;
      Slot seen{};
      HASHERY_UNROLL
      for (int j = Layout::kSlots - 1; j >= 0; --j) {
        const Slot slot = LoadSlot(slots + j);
        if (slot.empty() || slot.rest() == entry.rest()) {
          k = j;
          seen = slot;
        }
      }
      while (k < Layout::kSlots) {
        if (seen.empty()) seen = FillSlot(slots + k, entry, allow_wide_claim);
        if (seen.empty() || Meet(i, entry, slots + k, seen)) return;
        if (++k < Layout::kSlots) seen = LoadSlot(slots + k);
      }
    }
  }

  // Settles element i if the slot holds its key.
  HASHERY_HOST_DEVICE bool Meet(int64_t i, const Slot& entry, Slot* slot, const Slot& seen) const {
    if (seen.rest() != entry.rest() || !seen.live()) return false;
    if (seen.row() < first_fresh) {
      // FillSlot only ever returns provisional rows, so this hash was read, and is long settled.
      if (seen.hash != entry.hash) return false;
      MarkNotInserted(i, seen.row());
      return true;
    }
    // The claimant's hash may not have landed yet, but its key is in the batch.
    const bool hash_landed = seen.hash != Slot::kEmptyWord;
    if (hash_landed ? seen.hash != entry.hash : !keys.Equal(i, keys, seen.row() - first_fresh)) {
      return false;
    }
    uint64_t word = seen.rest_and_row;
    if (entry.rest_and_row < word) word = AtomicMin(&slot->rest_and_row, entry.rest_and_row);
    const int64_t rival = static_cast<int64_t>(word >> 32) - first_fresh;
    MarkNotInserted(rival < i ? i : rival, LostTo(rival < i ? rival : i));
    return true;
  }

  HASHERY_HOST_DEVICE void MarkNotInserted(int64_t i, int64_t row) const {
    inserted[i] = false;
    rows[i] = row;
  }
};

// In place of Settle, when every provisional row is the final one.
struct ConfirmRows {
  int64_t first_fresh;
  int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const { rows[i] = first_fresh + i; }
};

struct Settle {
  Search<Layout> search;
  RowSequence new_rows;
  const FlagGroup* groups;
  int64_t* rows;

  HASHERY_HOST_DEVICE FlagGroup GroupOf(int64_t i) const { return FlagGroup::Of(groups, i); }

  // The one that an element lost to may have lost in turn, always to an earlier position. Its entry
  // in `rows` is then either where it lost, or already the answer.
  HASHERY_HOST_DEVICE int64_t RowOf(int64_t i) const {
    while (true) {
      if (const FlagGroup group = GroupOf(i); group.IsSet(i)) return new_rows[group.RankOf(i)];
      const int64_t row = LoadOnce(rows + i);
      if (row >= 0) return row;
      i = LostTo(row);
    }
  }

  void Prefetch(int64_t i) const {
    if (GroupOf(i).IsSet(i) && RowOf(i) != new_rows.first_fresh + i) search.Prefetch(i);
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const int64_t row = active ? RowOf(i) : 0;
    if (active) StoreOnce(rows + i, row);
    const bool moved = active && GroupOf(i).IsSet(i) && row != new_rows.first_fresh + i;
    const Match match = search(i, moved);
    if (moved) AtomicStore(&match.slot->rest_and_row, match.WordWith(row));
  }
};

}  // namespace hashery::linear
