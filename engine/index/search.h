#pragma once

// Finding a key, under any index. A layout says where to look:
//
//   kSlots, kKeySlots              the slots in a bucket, and how many of them hold keys
//   kVacatedWord                   what an erased key leaves behind
//   kAlwaysHasRoom                 whether a search for an absent key ends where the key can go
//   slots                          the buckets, end to end
//   first_buckets()                how many of them First can give, which it does in hash order
//   First(hash)                    the first bucket to read
//   Next(hash, bucket, reads, scan)  the next one after a miss in `bucket`, or kNoBucket

#include <cstdint>

#include "engine/device/cache.h"
#include "engine/index/bucket_scan.h"
#include "engine/index/row_views.h"

namespace hashery {

struct Match {
  int64_t row = kNoRow;
  Slot* slot = nullptr;
  uint32_t rest = 0;
  int reads = 0;

  HASHERY_HOST_DEVICE uint64_t WordWith(int64_t any_row) const {
    return Slot::Of({0, rest}, any_row).rest_and_row;
  }
};

template <typename Layout>
void PrefetchBucket(const Layout& layout, uint64_t hash) {
  const Slot* first = layout.slots + uint64_t{layout.First(hash)} * Layout::kSlots;
  for (int k = 0; k < Layout::kSlots; k += 4) PrefetchToCache(first + k);
}

template <typename Layout>
struct Search {
  Layout layout;
  Keys keys;
  Keys stored;
  uint64_t seed;

  void Prefetch(int64_t i) const { PrefetchBucket(layout, keys.FingerprintOf(i, seed).hash); }

  // Every thread of a warp calls this together.
  HASHERY_HOST_DEVICE Match operator()(int64_t i, bool active) const {
    // A long key's fingerprint is only a tag, so its row has the last word.
    return Follow(active ? keys.FingerprintOf(i, seed) : Fingerprint{}, active, [&](uint32_t row) {
      return keys.have_exact_fingerprints() || keys.Equal(i, stored, row);
    });
  }

  template <typename HoldsKey>
  HASHERY_HOST_DEVICE Match Follow(const Fingerprint& print, bool active,
                                   const HoldsKey& holds_key) const {
    Match match{.rest = print.rest};
    uint32_t bucket = active ? layout.First(print.hash) : kNoBucket;
    while (AnyInWarp(bucket != kNoBucket)) {
      const BucketScan scan = ScanBucket<Layout::kSlots>(layout.slots, bucket, print);
      if (bucket == kNoBucket) continue;
      ++match.reads;
      const bool found =
          Confirm(holds_key, layout.slots + uint64_t{bucket} * Layout::kSlots, scan, match);
      bucket = found ? kNoBucket : layout.Next(print.hash, bucket, match.reads, scan);
    }
    return match;
  }

  template <typename HoldsKey>
  HASHERY_HOST_DEVICE static bool Confirm(const HoldsKey& holds_key, Slot* bucket,
                                          const BucketScan& scan, Match& match) {
    uint32_t row = scan.first_match_row;
    for (uint32_t left = scan.matches & ((1U << Layout::kKeySlots) - 1); left != 0;) {
      if (row < Slot::kBlocked && holds_key(row)) {
        match.row = row;
        match.slot = bucket + LowestBit(left);
        return true;
      }
      left &= left - 1;
      if (left != 0) row = LoadSlot(bucket + LowestBit(left)).row();
    }
    return false;
  }
};

template <typename Layout>
struct FindKeys {
  Search<Layout> search;
  int64_t* rows;
  WordColumn column;

  void Prefetch(int64_t i) const { search.Prefetch(i); }
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Match match = search(i, active);
    if (!active) return;
    rows[i] = match.row;
    column.Read(i, match.row);
  }
};

// Of the elements that have found one slot, one gets its row, and the others kNoRow.
template <typename Layout>
HASHERY_HOST_DEVICE int64_t Vacate(const Match& match) {
  const uint64_t word = match.WordWith(match.row);
  if (match.slot == nullptr ||
      AtomicCompareAndSwap(&match.slot->rest_and_row, word, Layout::kVacatedWord) != word) {
    return kNoRow;
  }
  // A wide claim expects all of an empty slot to be empty.
  if (Layout::kVacatedWord == Slot::kEmptyWord) AtomicStore(&match.slot->hash, Slot::kEmptyWord);
  return match.row;
}

template <typename Layout>
struct RemoveKeys {
  Search<Layout> search;
  const uint32_t* picks;  // Which of the keys to remove. Null for all.
  int64_t* rows;          // May be null.

  void Prefetch(int64_t i) const { search.Prefetch(picks == nullptr ? i : picks[i]); }
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const int64_t row = Vacate<Layout>(search(active && picks != nullptr ? picks[i] : i, active));
    if (active && rows != nullptr) rows[i] = row;
  }
};

inline constexpr int kProbeLengths = 32;

// Leaves out the keys that one read finds, which are most, and would all add to one counter.
template <typename Layout>
struct CountLongProbes {
  Search<Layout> search;
  StoredKeys stored;
  uint64_t* histogram;

  void Prefetch(int64_t row) const { search.Prefetch(row); }
  HASHERY_HOST_DEVICE void operator()(int64_t row, bool active) const {
    const int reads = search(row, active && !stored.IsErased(row)).reads;
    if (reads < 2) return;
    AtomicAdd(histogram + (reads < kProbeLengths ? reads : kProbeLengths) - 1, uint64_t{1});
  }
};

// The keys that a step adds to an index: those of a sequence of rows, less the erased ones.
struct NewEntries {
  StoredKeys stored;
  RowSequence rows;
  uint64_t seed;
  bool allow_wide_claim;

  HASHERY_HOST_DEVICE bool Has(int64_t rank) const { return !stored.IsErased(rows[rank]); }
  HASHERY_HOST_DEVICE Slot At(int64_t rank) const {
    const int64_t row = rows[rank];
    return Slot::Of(stored.keys.FingerprintOf(row, seed), row);
  }
};

}  // namespace hashery
