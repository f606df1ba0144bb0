#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "engine/core/table_spec.h"
#include "engine/index/cuckoo_steps.h"
#include "engine/index/index_shape.h"
#include "engine/index/linear_steps.h"
#include "engine/index/slab_steps.h"

namespace hashery {

// Lets any step look up keys that it works out as it goes, under any index, with no help from the
// other threads of its warp. It reads through the GPU's first-level cache, which pays when
// neighbouring elements ask for the same keys. It is valid until the index changes.
class IndexProbe {
 public:
  IndexProbe() = default;
  IndexProbe(const linear::Layout& layout, uint64_t seed)
      : kind_(IndexKind::kLinear), seed_(seed), linear_(layout) {}
  IndexProbe(const cuckoo::Layout& layout, uint64_t seed)
      : kind_(IndexKind::kCuckoo), seed_(seed), cuckoo_(layout) {}
  IndexProbe(const slab::Layout& layout, uint64_t seed)
      : kind_(IndexKind::kSlab), seed_(seed), slab_(layout) {}
  // For slots that are mapped from another process.
  IndexProbe(const IndexShape& shape, Slot* slots)
      : kind_(shape.kind),
        seed_(shape.seed),
        linear_(linear::Layout::Of(slots, shape.first_buckets)),
        cuckoo_{slots, shape.first_buckets},
        slab_{slots, shape.first_buckets} {}

  IndexShape shape() const {
    if (kind_ == IndexKind::kLinear) return {kind_, seed_, linear_.first_buckets()};
    return {kind_, seed_, kind_ == IndexKind::kCuckoo ? cuckoo_.buckets : slab_.heads};
  }

  // The row of a key of three int32, such as a cell, or kNoRow.
  HASHERY_HOST_DEVICE int64_t RowOf(const std::array<int32_t, 3>& key) const {
    const auto word = [&](int i) -> uint64_t { return static_cast<uint32_t>(key[i]); };
    const uint64_t hash =
        Fingerprint::HashOfShortKey(word(0) | word(1) << 32, Mix(seed_ ^ word(2)));
    // As Keys::FingerprintOf makes it from the key's 12 bytes.
    const Fingerprint print{hash, static_cast<uint32_t>(hash ^ word(2))};
    return Find(print, [](uint32_t /*row*/) { return true; });
  }

  // The row of key i, or kNoRow. `stored` is the table's own keys.
  HASHERY_HOST_DEVICE int64_t RowOf(const Keys& keys, int64_t i, const Keys& stored) const {
    return Find(keys.FingerprintOf(i, seed_), [&](uint32_t row) {
      return keys.have_exact_fingerprints() || keys.Equal(i, stored, row);
    });
  }

  void Prefetch(const Keys& keys, int64_t i) const {
    const uint64_t hash = keys.FingerprintOf(i, seed_).hash;
    if (kind_ == IndexKind::kLinear) return PrefetchBucket(linear_, hash);
    kind_ == IndexKind::kCuckoo ? PrefetchBucket(cuckoo_, hash) : PrefetchBucket(slab_, hash);
  }

 private:
  template <typename HoldsKey>
  HASHERY_HOST_DEVICE int64_t Find(const Fingerprint& print, const HoldsKey& holds_key) const {
    if (kind_ == IndexKind::kLinear) return Follow(linear_, print, holds_key);
    return kind_ == IndexKind::kCuckoo ? Follow(cuckoo_, print, holds_key)
                                       : Follow(slab_, print, holds_key);
  }

  template <typename Layout, typename HoldsKey>
  HASHERY_HOST_DEVICE static int64_t Follow(const Layout& layout, const Fingerprint& print,
                                            const HoldsKey& holds_key) {
    uint32_t bucket = layout.First(print.hash);
    for (int reads = 1; bucket != kNoBucket; ++reads) {
      BucketScan scan;
      const Slot* first = layout.slots + uint64_t{bucket} * Layout::kSlots;
      for (int k = 0; k < Layout::kSlots; ++k) {
        const Slot seen = LoadSlot(first + k);
        if (k < Layout::kKeySlots && seen.Holds(print) && holds_key(seen.row())) return seen.row();
        // Only the linear index fills a bucket in order, and never empties a slot again.
        if (std::is_same_v<Layout, linear::Layout> && seen.empty()) return kNoRow;
        scan.empties |= static_cast<uint32_t>(seen.empty()) << k;
        scan.last_slot_row = seen.row();
      }
      bucket = layout.Next(print.hash, bucket, reads, scan);
    }
    return kNoRow;
  }

  IndexKind kind_ = IndexKind::kLinear;
  uint64_t seed_ = 0;
  linear::Layout linear_{};
  cuckoo::Layout cuckoo_{};
  slab::Layout slab_{};
};

}  // namespace hashery
