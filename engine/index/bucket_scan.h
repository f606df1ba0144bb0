#pragma once

// The tile operation under every index: comparing a key with each slot of a bucket. On the CPU it
// is a loop. On the GPU a tile of as many threads as the bucket has slots takes its threads' keys
// in turn, reads each key's bucket in one coalesced load, and votes.

#include <cstdint>

#include "engine/index/slot.h"

namespace hashery {

// The bucket of a thread that has nothing left to do, and only helps its tile.
inline constexpr uint32_t kNoBucket = 0xffffffff;

struct BucketScan {
  uint32_t matches = 0;  // A bit for each live slot with the fingerprint.
  uint32_t empties = 0;  // A bit for each empty slot.
  uint32_t first_match_row = 0;
  uint32_t last_slot_row = 0;
};

// Loops around ScanBucket run while this holds, so that a warp leaves them together.
HASHERY_HOST_DEVICE bool AnyInWarp(bool condition) {
#ifdef __CUDA_ARCH__
  return __any_sync(~0U, condition) != 0;
#else
  return condition;
#endif
}

// Every thread of a warp calls this together.
template <int kSlots>
HASHERY_HOST_DEVICE BucketScan ScanBucket(const Slot* slots, uint32_t bucket,
                                          const Fingerprint& print) {
  BucketScan scan;
#ifdef __CUDA_ARCH__
  const int lane = threadIdx.x % kSlots;
  const auto from = [](auto value, int owner) { return __shfl_sync(~0U, value, owner, kSlots); };
  const auto vote = [&](bool yes) {
    return __ballot_sync(~0U, yes) >> (threadIdx.x % 32 - lane) & ((1U << kSlots) - 1);
  };
  // All the tile's reads are in flight before the first is used. They pass the first-level cache,
  // which would not show what other multiprocessors write meanwhile.
  ulonglong2 words[kSlots];
#pragma unroll
  for (int turn = 0; turn < kSlots; ++turn) {
    const uint32_t wanted = from(bucket, turn);
    words[turn] = {Slot::kEmptyWord, Slot::kEmptyWord};
    if (wanted != kNoBucket) {
      words[turn] =
          __ldcg(reinterpret_cast<const ulonglong2*>(slots) + uint64_t{wanted} * kSlots + lane);
    }
  }
#pragma unroll
  for (int turn = 0; turn < kSlots; ++turn) {
    const Slot seen{words[turn].x, words[turn].y};
    const Fingerprint wanted{from(print.hash, turn), from(print.rest, turn)};
    const uint32_t matches = vote(seen.Holds(wanted));
    const BucketScan result{matches, vote(seen.empty()), from(seen.row(), __ffs(matches) - 1),
                            from(seen.row(), kSlots - 1)};
    if (turn == lane) scan = result;
  }
#else
  // No branch depends on where the key is, since none could be predicted.
  const Slot* first = slots + uint64_t{bucket} * kSlots;
  HASHERY_UNROLL
  for (int k = 0; k < kSlots; ++k) {
    const Slot seen = LoadSlot(first + k);
    scan.matches |= static_cast<uint32_t>(seen.Holds(print)) << k;
    scan.empties |= static_cast<uint32_t>(seen.empty()) << k;
    scan.last_slot_row = seen.row();
  }
  scan.first_match_row = LoadSlot(first + LowestBit(scan.matches | 1U << (kSlots - 1))).row();
#endif
  return scan;
}

}  // namespace hashery
