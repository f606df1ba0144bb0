#pragma once

// Steps for a batch about as large as the index, which goes through it a part at a time
// (device/partitions.h). Keys have up to 8 bytes, so that the hash stands for the key.

#include <array>

#include "engine/device/partitions.h"
#include "engine/index/claim_steps.h"

namespace hashery::by_part {

struct HashKeys {
  Keys keys;
  uint64_t seed;
  int64_t first_position;

  HASHERY_HOST_DEVICE uint64_t Load(int64_t i) const { return keys.Word(first_position + i, 0); }
  HASHERY_HOST_DEVICE uint64_t KeyOf(uint64_t word) const {
    return Fingerprint::HashOfShortKey(word, seed);
  }
};

template <typename Layout>
struct Enter {
  claim::Enter<Layout> enter;
  PartitionView view;

  HASHERY_HOST_DEVICE void operator()(int64_t j, bool active) const {
    if (!active) return;
    enter.Place(enter.first_position + view.OriginOf(j),
                Fingerprint::OfShortKey(LoadOnce(view.keys + j)));
  }
};

enum class Action : uint8_t { kFind, kRemove };

template <typename Layout, Action kAction>
struct Look {
  Search<Layout> search;
  const uint64_t* hashes;
  int32_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t j, bool active) const {
    const Match match = search.Follow(Fingerprint::OfShortKey(active ? LoadOnce(hashes + j) : 0),
                                      active, [](uint32_t /*row*/) { return true; });
    const int64_t row = kAction == Action::kRemove ? Vacate<Layout>(match) : match.row;
    if (active) StoreOnce(rows + j, static_cast<int32_t>(row));
  }
};

// Puts the rows back in the batch's order. Each element takes kEach, so that their reads overlap.
struct ReportRows {
  static constexpr int kEach = 8;
  static constexpr int kStride = 256;

  static int64_t Elements(int64_t count) {
    return RoundUp(count, int64_t{kEach} * kStride) / kEach;
  }

  PartitionView view;
  const int32_t* found;
  int64_t* rows;
  WordColumn column;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto last = static_cast<int32_t>(view.count - 1);
    const auto first =
        static_cast<int32_t>((element & -kStride) * kEach + (element & (kStride - 1)));
    std::array<int32_t, kEach> own{};
    HASHERY_UNROLL
    for (int k = 0; k < kEach; ++k) {
      const int32_t i = first + k * kStride;
      own[k] = found[view.PlaceOf(i < last ? i : last)];
    }
    HASHERY_UNROLL
    for (int k = 0; k < kEach; ++k) {
      if (const int32_t i = first + k * kStride; i <= last) StoreOnce(rows + i, int64_t{own[k]});
    }
    if (column.words == 0) return;
    HASHERY_UNROLL
    for (int k = 0; k < kEach; ++k) {
      if (const int32_t i = first + k * kStride; i <= last) column.Read(i, own[k]);
    }
  }
};

}  // namespace hashery::by_part
