#pragma once

// The steps that lookups and updates start with: finding each key's row, and checking the bags.

#include <cstdint>

#include "engine/device/parts.h"
#include "engine/index/probe.h"

namespace hashery::embedding {

// Beside kNoRow: the row of a padding key.
inline constexpr int32_t kLeftOut = -2;

// What steps tell the host about one table's part. It starts as zeros.
struct Report {
  uint32_t has_absent_keys;
  uint32_t has_bad_splits;
  uint32_t padding;  // Only where CountPadding has run.
  // Of an update.
  uint32_t has_non_finite_gradients;
  uint32_t has_non_finite_weights;
  uint32_t may_overflow;
  uint32_t overflows;
  // Where the part is in the launch's list of distinct keys, and in its list of groups.
  uint32_t first_distinct;
  uint32_t end_distinct;
  uint32_t first_group;
  uint32_t end_group;
};

// Reading first spares a flag that many elements raise nearly all of their writes.
HASHERY_HOST_DEVICE void Raise(uint32_t& flag) {
  if (AtomicLoad(&flag) == 0) AtomicStore(&flag, uint32_t{1});
}

struct KeysPart {
  IndexProbe index;
  Keys stored;
  Keys given;
  // The keys that are searched for: `given`, or the private copy of them that this step makes.
  Keys searched;
  std::byte* copy;
  int32_t* rows;
  uint32_t* has_absent_keys;
  std::array<uint64_t, 2> padding_key;
  bool has_padding_key;
};

struct FindRows {
  Parts<KeysPart> parts;

  void Prefetch(int64_t element) const {
    const auto [part, i] = parts[element];
    part.index.Prefetch(part.given, i);
  }

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    if (part.copy != nullptr) part.given.CopyTo(i, part.copy, i);
    const int64_t row =
        IsPadding(part, i) ? kLeftOut : part.index.RowOf(part.searched, i, part.stored);
    part.rows[i] = static_cast<int32_t>(row);
    if (row == kNoRow) Raise(*part.has_absent_keys);
  }

  HASHERY_HOST_DEVICE static bool IsPadding(const KeysPart& part, int64_t i) {
    const Keys& keys = part.searched;
    return part.has_padding_key && keys.Word(i, 0) == part.padding_key[0] &&
           (keys.bytes() <= 8 || keys.Word(i, 8) == part.padding_key[1]);
  }
};

struct SplitsPart {
  const void* given;
  uint32_t* splits;  // The private copy, on which later steps can rely once it has been checked.
  float* sizes;      // For a mean: each bag's number of keys.
  const int32_t* rows;
  Report* report;
  uint32_t key_count;
  uint32_t bag_count;
  bool is_int64;
  bool has_padding_key;
};

// These three run in turn over every split. A split that is out of range becomes one that the check
// refuses.
struct CopySplits {
  Parts<SplitsPart> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    const int64_t split = part.is_int64 ? static_cast<const int64_t*>(part.given)[i]
                                        : static_cast<const int32_t*>(part.given)[i];
    part.splits[i] =
        split < 0 || split > part.key_count ? UINT32_MAX : static_cast<uint32_t>(split);
  }
};

struct CheckSplits {
  Parts<SplitsPart> parts;
  uint32_t* late_refusal;  // May be null.

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    const uint32_t split = part.splits[i];
    const bool fits = i == part.bag_count ? split == part.key_count : split <= part.splits[i + 1];
    if (fits && (i > 0 || split == 0)) return;
    Raise(part.report->has_bad_splits);
    if (late_refusal != nullptr) AtomicStore(late_refusal, uint32_t{1});
  }
};

struct MeasureBags {
  Parts<SplitsPart> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    if (part.sizes == nullptr || i == part.bag_count || part.report->has_bad_splits != 0) return;
    const uint32_t end = part.splits[i + 1];
    uint32_t size = end - part.splits[i];
    for (uint32_t at = part.splits[i]; part.has_padding_key && at < end; ++at) {
      size -= part.rows[at] == kLeftOut ? 1 : 0;
    }
    part.sizes[i] = static_cast<float>(size);
  }
};

}  // namespace hashery::embedding
