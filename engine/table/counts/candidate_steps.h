#pragma once

// Steps on a table's candidates. candidates.h has their layout.

#include <cstdint>

#include "engine/device/atomics.h"
#include "engine/index/keys.h"

namespace hashery::candidate_steps {

inline constexpr uint32_t kNoEntry = UINT32_MAX;

struct View {
  Keys keys;
  uint32_t* counts;
  uint32_t* slots;  // Each has an entry's number or kNoEntry, and at least half have kNoEntry.
  uint32_t slot_count;
  uint64_t seed;

  HASHERY_HOST_DEVICE uint32_t FirstSlot(const Keys& asked, int64_t i) const {
    return static_cast<uint32_t>(ScaleToRange(asked.FingerprintOf(i, seed).hash, slot_count));
  }
  HASHERY_HOST_DEVICE uint32_t NextSlot(uint32_t slot) const {
    return slot + 1 == slot_count ? 0 : slot + 1;
  }
  HASHERY_HOST_DEVICE uint32_t CountOf(const Keys& asked, int64_t i) const {
    if (slot_count == 0) return 0;
    for (uint32_t slot = FirstSlot(asked, i);; slot = NextSlot(slot)) {
      const uint32_t entry = slots[slot];
      if (entry == kNoEntry) return 0;
      if (asked.Equal(i, keys, entry)) return counts[entry];
    }
  }
};

// Indexes the entries from `first` on. Of two for one key, the earlier loses its count. With
// `positions`, it also writes the entries.
struct Append {
  View list;
  uint32_t first;
  std::byte* list_keys = nullptr;
  Keys given;
  const uint32_t* positions = nullptr;
  const uint32_t* counts = nullptr;

  HASHERY_HOST_DEVICE void operator()(int64_t rank) const {
    const auto entry = static_cast<uint32_t>(first + rank);
    const Keys& keys = positions == nullptr ? list.keys : given;
    const uint32_t i = positions == nullptr ? entry : positions[rank];
    if (positions != nullptr) {
      given.CopyTo(i, list_keys, entry);
      list.counts[entry] = counts[rank];
    }
    for (uint32_t slot = list.FirstSlot(keys, i);; slot = list.NextSlot(slot)) {
      uint32_t seen = AtomicLoad(list.slots + slot);
      if (seen == kNoEntry) seen = AtomicCompareAndSwap(list.slots + slot, seen, entry);
      if (seen == kNoEntry) return;
      // A batch's entries have distinct keys, which other threads may still be writing.
      if (positions != nullptr && seen >= first) continue;
      if (!keys.Equal(i, list.keys, seen)) continue;
      const uint32_t other = AtomicMax(list.slots + slot, entry);
      list.counts[other < entry ? other : entry] = 0;
      return;
    }
  }
};

// Copies the first `most` current entries from `first` on.
struct CopyCurrent {
  View list;
  int64_t first;
  uint64_t most;
  std::byte* keys;
  uint32_t* counts;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    return list.counts[first + i] != 0 ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own == 0 || before >= most) return;
    list.keys.CopyTo(first + i, keys, static_cast<int64_t>(before));
    counts[before] = list.counts[first + i];
  }
};

struct ForgetOldest {
  uint32_t* counts;
  uint64_t forgotten;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t entry) const { return counts[entry] != 0 ? 1 : 0; }
  HASHERY_HOST_DEVICE void Emit(int64_t entry, uint64_t before, uint64_t own) const {
    if (own != 0 && before < forgotten) counts[entry] = 0;
  }
};

}  // namespace hashery::candidate_steps
