#pragma once

#include <cstdint>

#include "engine/core/host_device.h"
#include "engine/device/atomics.h"
#include "engine/index/keys.h"

namespace hashery {

// One entry of an index. The row field marks a slot as empty or blocked, so every key is allowed.
// `rest` and the row share a word, which one 64-bit compare-and-swap claims.
struct alignas(16) Slot {
  static constexpr uint8_t kEmptyByte = 0xff;
  static constexpr uint64_t kEmptyWord = ~uint64_t{0};
  static constexpr uint32_t kEmpty = 0xffffffff;
  // Neither empty nor live: erased, or locked for a moment.
  static constexpr uint32_t kBlocked = 0xfffffffe;
  static constexpr uint64_t kBlockedWord = uint64_t{kBlocked} << 32;

  uint64_t hash;
  uint64_t rest_and_row;

  HASHERY_HOST_DEVICE static Slot Empty() { return {kEmptyWord, kEmptyWord}; }
  HASHERY_HOST_DEVICE static Slot Of(const Fingerprint& print, int64_t row) {
    return {print.hash, print.rest | static_cast<uint64_t>(row) << 32};
  }

  HASHERY_HOST_DEVICE uint32_t rest() const { return static_cast<uint32_t>(rest_and_row); }
  HASHERY_HOST_DEVICE uint32_t row() const { return static_cast<uint32_t>(rest_and_row >> 32); }
  HASHERY_HOST_DEVICE bool empty() const { return row() == kEmpty; }
  HASHERY_HOST_DEVICE bool live() const { return row() < kBlocked; }
  HASHERY_HOST_DEVICE bool Holds(const Fingerprint& print) const {
    return ((hash ^ print.hash) | (rest() ^ print.rest) | static_cast<uint64_t>(!live())) == 0;
  }
};

// One 16-byte read. While other elements write, each half is some value that it has held.
HASHERY_HOST_DEVICE Slot LoadSlot(const Slot* slot) {
#ifdef __CUDA_ARCH__
  const ulonglong2 words = *reinterpret_cast<const ulonglong2*>(slot);
  return {words.x, words.y};
#else
  return {AtomicLoad(&slot->hash), AtomicLoad(&slot->rest_and_row)};
#endif
}

// Whether a whole slot can be written at once: sm_90 has 128-bit atomics.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define HASHERY_HAS_WIDE_CLAIM 1
#else
#define HASHERY_HAS_WIDE_CLAIM 0
#endif

// Writes `entry` if the slot is empty, and returns what was there. Unless the claim was wide, the
// hash follows the row a moment later, and the hash returned means nothing.
HASHERY_HOST_DEVICE Slot FillSlot(Slot* slot, const Slot& entry, [[maybe_unused]] bool allow_wide) {
  Slot before = Slot::Empty();
#if HASHERY_HAS_WIDE_CLAIM
  if (allow_wide) return atomicCAS(slot, before, entry);
#endif
  before.rest_and_row =
      AtomicCompareAndSwap(&slot->rest_and_row, Slot::kEmptyWord, entry.rest_and_row);
  if (before.empty()) AtomicStore(&slot->hash, entry.hash);
  return before;
}

// Puts `entry` in the slot and returns what was there, or returns `entry` if the slot was locked.
HASHERY_HOST_DEVICE Slot ExchangeSlot(Slot* slot, const Slot& entry,
                                      [[maybe_unused]] bool allow_wide) {
#if HASHERY_HAS_WIDE_CLAIM
  if (allow_wide) return atomicExch(slot, entry);
#endif
  const uint64_t word = ExchangeAcquire(&slot->rest_and_row, Slot::kBlockedWord);
  if (word == Slot::kBlockedWord) return entry;
  const Slot before{AtomicLoad(&slot->hash), word};
  AtomicStore(&slot->hash, entry.hash);
  StoreRelease(&slot->rest_and_row, entry.rest_and_row);
  return before;
}

}  // namespace hashery
