#pragma once

// Claiming inserts a batch deterministically in one pass of random accesses, when all goes well:
//  1. Element i puts an absent key in a slot with the provisional row first_fresh + i. Elements
//     with the same key meet in that slot, and an atomic minimum leaves the earliest. Whoever loses
//     a meeting is marked as not inserted, and notes who won it.
//  2. A scan ranks the winners, which decides their rows.
//  3. Each element works out its row from its own rank, or from that of the one it lost to. A
//     winner whose row is not the provisional one writes it to its slot. If all keys were new and
//     no erased row is waiting, none has to.
//
// Elements could not meet in a key that moves, so a claim only fills empty slots. Under `cuckoo`
// and `slab` a key may find none, and is then *left over*: its elements meet in a scratch hash
// table, and the index adds it once it has its row.

#include <cstdint>

#include "engine/device/cache.h"
#include "engine/device/warp.h"
#include "engine/index/flag_ranks.h"
#include "engine/index/occurrences.h"
#include "engine/index/search.h"

namespace hashery::claim {

inline constexpr KeyLoops kLoops = KeyLoops::kRolled;

// A loser's row, between the first step and the last, is the position that it lost to in this form.
// It is below kNoRow, and its own inverse.
HASHERY_HOST_DEVICE int64_t LostTo(int64_t position) { return -2 - position; }

// All null under a layout that always has room.
struct Leftovers {
  occurrences::Cells cells;
  uint32_t* flags;  // A bit for each element.
  uint32_t* rows;

  HASHERY_HOST_DEVICE uint32_t FlagsOf(int64_t group) const {
    return flags == nullptr ? 0 : flags[group];
  }
  HASHERY_HOST_DEVICE bool Has(int64_t i) const { return (FlagsOf(i >> 5) >> (i & 31) & 1) != 0; }
  HASHERY_HOST_DEVICE void Add(int64_t i) const { AtomicOr(flags + (i >> 5), 1U << (i & 31)); }
};

// Needs exact fingerprints, and `inserted` set to true.
template <typename Layout>
struct Enter {
  Layout layout;
  Keys keys;
  uint64_t seed;
  bool allow_wide_claim;
  bool has_gaps;  // Whether a key may lie beyond an empty slot, whose own key was erased.
  int64_t first_fresh;
  int64_t* rows;
  bool* inserted;
  Leftovers leftovers;
  int64_t first_position = 0;

  void Prefetch(int64_t i) const {
    PrefetchBucket(layout, keys.FingerprintOf(first_position + i, seed).hash);
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Fingerprint print = keys.FingerprintOf<kLoops>(first_position + (active ? i : 0), seed);
    // Those that repeat a new key then find it there, and do not all try to put it in.
    LeadersFirst(print.rest, active, [&] { Place(first_position + i, print); });
  }

  HASHERY_HOST_DEVICE void Place(int64_t i, const Fingerprint& print) const {
    const Slot entry = Slot::Of(print, first_fresh + i);
    if constexpr (Layout::kAlwaysHasRoom) {
      Walk(i, entry, /*fills=*/true);
    } else {
      if (has_gaps && Walk(i, entry, /*fills=*/false)) return;
      if (!Walk(i, entry, /*fills=*/true)) LeaveOver(i, entry.hash);
    }
  }

  // Goes through the key's slots in order, until one holds the key or, if `fills`, takes it.
  HASHERY_HOST_DEVICE bool Walk(int64_t i, const Slot& entry, bool fills) const {
    constexpr bool kIsChain = Layout::kKeySlots < Layout::kSlots;
    uint32_t bucket = layout.First(entry.hash);
    for (int reads = 1; bucket != kNoBucket; ++reads) {
      Slot* slots = layout.slots + uint64_t{bucket} * Layout::kSlots;
      // A bit for each slot. Those in neither mask hold other keys.
      uint32_t empties = 0;
      uint32_t alike = 0;
      HASHERY_UNROLL
      for (int k = 0; k < Layout::kKeySlots; ++k) {
        const Slot slot = LoadSlot(slots + k);
        empties |= static_cast<uint32_t>(fills && slot.empty()) << k;
        alike |= static_cast<uint32_t>(slot.rest() == entry.rest()) << k;
      }
      for (uint32_t left = empties | alike; left != 0; left &= left - 1) {
        const int k = LowestBit(left);
        Slot seen = (empties >> k & 1) != 0 ? Slot::Empty() : LoadSlot(slots + k);
        if (fills && seen.empty()) {
          seen = FillSlot(slots + k, entry, allow_wide_claim);
          if (seen.empty()) return true;
        }
        if (Meet(i, entry, slots + k, seen)) return true;
      }
      // Under churn, cuckoo::Add should have the key, so that it sends this bucket's guests home.
      if (!Layout::kAlwaysHasRoom && !kIsChain && fills && has_gaps) break;
      const uint32_t link = kIsChain ? LoadSlot(slots + Layout::kKeySlots).row() : 0;
      bucket = layout.Next(entry.hash, bucket, reads, {.last_slot_row = link});
    }
    return false;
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
    if (hash_landed ? seen.hash != entry.hash
                    : !keys.Equal<kLoops>(i, keys, seen.row() - first_fresh)) {
      return false;
    }
    uint64_t word = seen.rest_and_row;
    if (entry.rest_and_row < word) word = AtomicMin(&slot->rest_and_row, entry.rest_and_row);
    MarkTheLater(i, static_cast<int64_t>(word >> 32) - first_fresh);
    return true;
  }

  HASHERY_HOST_DEVICE void LeaveOver(int64_t i, uint64_t hash) const {
    const uint32_t rival = leftovers.cells.Visit<kLoops>(keys, i, hash).earlier_turn;
    if (rival > i) leftovers.Add(i);
    if (rival != occurrences::Cells::kEmpty) MarkTheLater(i, rival);
  }

  HASHERY_HOST_DEVICE void MarkTheLater(int64_t i, int64_t rival) const {
    MarkNotInserted(rival < i ? i : rival, LostTo(rival < i ? rival : i));
  }
  HASHERY_HOST_DEVICE void MarkNotInserted(int64_t i, int64_t row) const {
    inserted[i] = false;
    rows[i] = row;
  }
};

// Ranks the winners, and lists the rows of those that are left over. The lower half of the sum
// counts all of them, and the upper half those.
struct Rank {
  RankFlagGroups winners;
  Leftovers leftovers;
  RowSequence new_rows;
  uint64_t* total;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t group) const {
    const uint32_t flags = winners.FlagsOf(group);
    return CountBits(flags) | static_cast<uint64_t>(CountBits(flags & leftovers.FlagsOf(group)))
                                  << 32;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t group, uint64_t before, uint64_t own) const {
    if ((group + 1) * FlagGroup::kSize >= winners.count) AtomicStore(total, before + own);
    const FlagGroup ranks{winners.FlagsOf(group), static_cast<uint32_t>(before)};
    winners.groups[group] = ranks;
    uint64_t place = before >> 32;
    for (uint32_t left = ranks.flags & leftovers.FlagsOf(group); left != 0; left &= left - 1) {
      leftovers.rows[place++] = static_cast<uint32_t>(new_rows[ranks.RankOf(LowestBit(left))]);
    }
  }
};

template <typename Layout>
struct Settle {
  Search<Layout> search;
  Leftovers leftovers;
  RowSequence new_rows;
  const FlagGroup* groups;
  int64_t* rows;
  std::byte* stored_keys;  // May be null.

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
  HASHERY_HOST_DEVICE bool MustCorrectSlot(int64_t i, int64_t row) const {
    return row != new_rows.first_fresh + i && !leftovers.Has(i);
  }

  void Prefetch(int64_t i) const {
    if (GroupOf(i).IsSet(i) && MustCorrectSlot(i, RowOf(i))) search.Prefetch(i);
  }
  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const Keys& keys = search.keys;
    // So that the key's read does not wait for the group's.
    if (active) PrefetchToCache(keys.data() + i * keys.bytes());
    const FlagGroup group = active ? GroupOf(i) : FlagGroup{};
    // An element can only have lost to an earlier one, so up to the first winner all are settled.
    active = active && (group.flags | group.before) != 0;
    const bool won = active && group.IsSet(i);
    const int64_t row = won ? new_rows[group.RankOf(i)] : active ? RowOf(i) : 0;
    if (won && stored_keys != nullptr) keys.CopyTo<kLoops>(i, stored_keys, row);
    if (active) StoreOnce(rows + i, row);
    const bool moved = won && MustCorrectSlot(i, row);
    const Match match =
        search.Follow(moved ? keys.FingerprintOf<kLoops>(i, search.seed) : Fingerprint{}, moved,
                      [](uint32_t /*row*/) { return true; });
    if (moved) AtomicStore(&match.slot->rest_and_row, match.WordWith(row));
  }
};

}  // namespace hashery::claim
