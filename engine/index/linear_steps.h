#pragma once

// The linear index: a power of two of buckets, each four slots in 64 bytes, which the memory system
// delivers for the price of one. A key lives in the first slot that was empty, counting from the
// start of the bucket that the top bits of its hash choose.
//
// Invariants:
//  - A slot goes from empty to live to erased, and back only when the whole index is cleared. So a
//    bucket fills from the front, and a probe ends at the first bucket whose last slot is empty.
//  - At most 5/8 of the slots are not empty, so every probe ends.
//
// Claiming inserts a batch deterministically in one pass of random accesses, when all goes well:
//  1. Element i puts an absent key in its slot with the provisional row first_fresh + i. Elements
//     with the same key meet in that slot, and an atomic minimum leaves the earliest. Whoever loses
//     a meeting is marked as not inserted.
//  2. A scan gives the winners their rows. If all keys were new and no erased row is waiting, those
//     are the provisional rows, and the work is done.
//  3. Otherwise the winners write their rows to their slots, and then the losers read them.

#include <cstdint>

#include "engine/core/host_device.h"
#include "engine/index/slot.h"

namespace hashery::linear {

inline constexpr int kBucketSlots = 4;

// The row of a loser between the first step and the last.
inline constexpr int64_t kPendingRow = -2;

struct Match {
  Slot* slot = nullptr;  // Null for a miss.
  uint64_t rest_and_row = 0;

  HASHERY_HOST_DEVICE int64_t row() const {
    return slot == nullptr ? kNoRow : static_cast<int64_t>(rest_and_row >> 32);
  }
};

struct Buckets {
  Slot* slots;
  uint64_t slot_mask;
  int hash_shift;

  HASHERY_HOST_DEVICE uint64_t Home(uint64_t hash) const {
    return (hash >> hash_shift) * kBucketSlots;
  }
  HASHERY_HOST_DEVICE uint64_t After(uint64_t first) const {
    return (first + kBucketSlots) & slot_mask;
  }
  void Prefetch(const Fingerprint& print) const { __builtin_prefetch(slots + Home(print.hash)); }

  // Issues every read of a bucket before the first is used.
  struct Bucket {
    Slot slots[kBucketSlots];  // NOLINT(modernize-avoid-c-arrays): stays in registers.
  };
  HASHERY_HOST_DEVICE Bucket Load(uint64_t first) const {
    Bucket bucket;
    HASHERY_UNROLL
    for (int k = 0; k < kBucketSlots; ++k) bucket.slots[k] = LoadSlot(slots + first + k);
    return bucket;
  }

  HASHERY_HOST_DEVICE Match Locate(const Query& query, int64_t i) const {
    const Fingerprint print = query.FingerprintOf(i);
    for (uint64_t first = Home(print.hash);; first = After(first)) {
      const Bucket bucket = Load(first);
      HASHERY_UNROLL
      for (int k = 0; k < kBucketSlots; ++k) {
        const Slot& seen = bucket.slots[k];
        if (query.Matches(i, print, seen)) return {slots + first + k, seen.rest_and_row};
      }
      if (bucket.slots[kBucketSlots - 1].empty()) return {};
    }
  }
};

struct Find {
  Buckets buckets;
  Query query;
  int64_t* rows;

  void Prefetch(int64_t i) const { buckets.Prefetch(query.FingerprintOf(i)); }
  HASHERY_HOST_DEVICE void operator()(int64_t i) const { rows[i] = buckets.Locate(query, i).row(); }
};

struct Remove {
  Buckets buckets;
  Query query;
  int64_t* rows;

  void Prefetch(int64_t i) const { buckets.Prefetch(query.FingerprintOf(i)); }
  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    constexpr uint64_t kErasedWord = uint64_t{Slot::kErased} << 32;
    const Match match = buckets.Locate(query, i);
    const bool removed =
        match.slot != nullptr && AtomicCompareAndSwap(&match.slot->rest_and_row, match.rest_and_row,
                                                      kErasedWord) == match.rest_and_row;
    rows[i] = removed ? match.row() : kNoRow;
  }
};

struct Add {
  Buckets buckets;
  StoredKeys stored;
  RowSequence rows;
  uint64_t seed;
  bool allow_wide_claim;

  void Prefetch(int64_t rank) const {
    buckets.Prefetch(stored.keys.FingerprintOf(rows[rank], seed));
  }
  HASHERY_HOST_DEVICE void operator()(int64_t rank) const {
    const int64_t row = rows[rank];
    if (stored.IsErased(row)) return;
    const Slot entry = Slot::Of(stored.keys.FingerprintOf(row, seed), row);
    for (uint64_t first = buckets.Home(entry.hash);; first = buckets.After(first)) {
      const Buckets::Bucket bucket = buckets.Load(first);
      int k = 0;
      HASHERY_UNROLL
      for (const Slot& seen : bucket.slots) k += seen.empty() ? 0 : 1;
      for (; k < kBucketSlots; ++k) {
        if (FillSlot(buckets.slots + first + k, entry, allow_wide_claim).empty()) return;
      }
    }
  }
};

// Needs exact fingerprints, and `inserted` set to true.
struct Claim {
  Buckets buckets;
  Keys keys;
  uint64_t seed;
  bool allow_wide_claim;
  int64_t first_fresh;
  int64_t* rows;
  bool* inserted;

  void Prefetch(int64_t i) const { buckets.Prefetch(keys.FingerprintOf(i, seed)); }

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const Slot entry = Slot::Of(keys.FingerprintOf(i, seed), first_fresh + i);
    for (uint64_t first = buckets.Home(entry.hash);; first = buckets.After(first)) {
      const Buckets::Bucket bucket = buckets.Load(first);
      // Slots before `k` hold other keys, and `seen` is what slot k held.
      int k = kBucketSlots;
      Slot seen{};
      HASHERY_UNROLL
      for (int j = kBucketSlots - 1; j >= 0; --j) {
        if (bucket.slots[j].empty() || bucket.slots[j].rest() == entry.rest()) {
          k = j;
          seen = bucket.slots[j];
        }
      }
      while (k < kBucketSlots) {
        Slot* slot = buckets.slots + first + k;
        if (seen.empty()) seen = FillSlot(slot, entry, allow_wide_claim);
        if (seen.empty() || Meet(i, entry, slot, seen)) return;
        if (++k < kBucketSlots) seen = LoadSlot(buckets.slots + first + k);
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
    uint64_t loser = entry.rest_and_row;
    if (loser < seen.rest_and_row) {
      const uint64_t rival = AtomicMin(&slot->rest_and_row, loser);
      if (rival > loser) loser = rival;
    }
    MarkNotInserted(static_cast<int64_t>(loser >> 32) - first_fresh, kPendingRow);
    return true;
  }

  HASHERY_HOST_DEVICE void MarkNotInserted(int64_t i, int64_t row) const {
    inserted[i] = false;
    rows[i] = row;
  }
};

struct NumberWinners {
  RowSequence new_rows;
  const bool* inserted;
  int64_t* rows;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const { return inserted[i] ? 1 : 0; }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0) rows[i] = new_rows[static_cast<int64_t>(before)];
  }
};

struct CommitWinners {
  Buckets buckets;
  Query query;
  int64_t first_fresh;
  const bool* inserted;
  const int64_t* rows;

  void Prefetch(int64_t i) const {
    if (inserted[i]) buckets.Prefetch(query.FingerprintOf(i));
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (!inserted[i] || rows[i] == first_fresh + i) return;
    const Match match = buckets.Locate(query, i);
    const Fingerprint rest_only{0, static_cast<uint32_t>(match.rest_and_row)};
    AtomicStore(&match.slot->rest_and_row, Slot::Of(rest_only, rows[i]).rest_and_row);
  }
};

struct ResolveLosers {
  Buckets buckets;
  Query query;
  int64_t* rows;

  void Prefetch(int64_t i) const {
    if (rows[i] == kPendingRow) buckets.Prefetch(query.FingerprintOf(i));
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (rows[i] == kPendingRow) rows[i] = buckets.Locate(query, i).row();
  }
};

}  // namespace hashery::linear
