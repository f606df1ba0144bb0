#pragma once

#include <cstdint>

#include "engine/voxel/label_steps.h"

// Under open3d, voxels come in sorted order, so one scan over the sorted points writes everything.
// The scans also visit position `count`, which closes whatever is open.
namespace hashery::voxel_steps {

// In sorted order, each batch item's points fall into these stretches, any of which may be empty.
enum Stretch : uint8_t { kInKeptVoxels, kInCutVoxels, kOutOfRange, kNotFinite, kStretches };

// What lies before the start of a stretch.
struct alignas(16) Mark {
  uint32_t position;
  uint32_t all_voxels;
  // Only differences within an item's first stretch mean anything.
  uint32_t kept_voxels;
  uint32_t kept_points;
};

// Numbers the voxels of a batch before max_voxels applies, so that each can tell its rank in its
// item. A single item needs no such pass.
struct RankVoxels {
  SortedPoints sorted;
  uint32_t* voxels_up_to;  // Those that start at the position or before it.
  uint32_t* voxels_before_item;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const Label label = sorted.LabelAt(i);
    const bool starts = sorted.IsFirstOf(label, i, 1);
    return starts && sorted.layout.CellOf(label) < sorted.layout.cells ? 1 : 0;
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    voxels_up_to[i] = static_cast<uint32_t>(before + own);
    if (own == 0) return;
    const int64_t item = sorted.layout.ItemOf(sorted.LabelAt(i));
    if (i == 0 || sorted.layout.ItemOf(sorted.LabelAt(i - 1)) != item) {
      voxels_before_item[item] = static_cast<uint32_t>(before);
    }
  }
};

struct WriteInSortedOrder {
  SortedPoints sorted;
  int64_t max_points;
  int64_t max_voxels;
  // From RankVoxels. Without them the sums take in cut voxels too, which can then only be the last.
  const uint32_t* voxels_up_to;
  const uint32_t* voxels_before_item;
  RaggedOutput output;
  Mark* marks;  // For each stretch of each item, and one more.

  HASHERY_HOST_DEVICE bool IsRankedOut(int64_t i) const {
    return voxels_up_to != nullptr &&
           voxels_up_to[i] - voxels_before_item[sorted.layout.ItemOf(sorted.LabelAt(i))] >
               max_voxels;
  }

  struct Loaded {
    Label word;
    Label last;     // The word before it.
    Label earlier;  // The one max_points before it.
    uint32_t index;
    uint32_t voxels_up_to;
  };

  struct Seen {
    enum Flag : uint8_t {
      kKeepsPoint = 1,
      kStartsVoxel = 2,
      kHasVoxel = 4,         // One that is not known to be cut.
      kMayStartStretch = 8,  // Other than where a single item's voxels pass max_voxels.
    };

    Label label;
    uint32_t index;
    uint32_t flags;

    HASHERY_HOST_DEVICE explicit operator uint64_t() const {
      return uint64_t{flags / kStartsVoxel % 2} << 32 | (flags & kKeepsPoint);
    }
  };

  // Positions have 32 bits, which halves the arithmetic of a step that is bound by it.
  HASHERY_HOST_DEVICE Loaded Load(int64_t position) const {
    const auto i = static_cast<uint32_t>(position), most = static_cast<uint32_t>(max_points);
    const bool is_point = i < static_cast<uint32_t>(sorted.count);
    const LabelList& list = sorted.list;
    return {.word = is_point ? list.words[i] : 0,
            .last = i > 0 ? list.words[i - 1] : 0,
            .earlier = is_point && i >= most ? list.words[i - most] : 0,
            .index = is_point && list.indices != nullptr ? list.indices[i] : 0,
            .voxels_up_to = is_point && voxels_up_to != nullptr ? voxels_up_to[i] : 0};
  }

  HASHERY_HOST_DEVICE Seen Count(int64_t position, const Loaded& own) const {
    const LabelLayout& layout = sorted.layout;
    const auto i = static_cast<uint32_t>(position);
    const bool is_point = i < static_cast<uint32_t>(sorted.count);
    const int bits = sorted.list.index_bits;
    const Label label = own.word >> bits, change = (own.word ^ own.last) >> bits;
    const bool starts_run = change != 0 || i == 0;
    const bool is_kept = i < static_cast<uint32_t>(max_points) || own.earlier >> bits != label;
    bool has_voxel = is_point && layout.CellOf(label) < layout.cells;
    if (voxels_up_to != nullptr && has_voxel) {
      has_voxel = own.voxels_up_to - voxels_before_item[layout.ItemOf(label)] <= max_voxels;
    }
    const bool is_border =
        i == 0 || !is_point || change > layout.cell_mask || (starts_run && !has_voxel);
    const uint32_t of_voxel =
        Seen::kHasVoxel | (starts_run ? Seen::kStartsVoxel : 0) | (is_kept ? Seen::kKeepsPoint : 0);
    return {label, own.index | (static_cast<uint32_t>(own.word) & ((1U << bits) - 1)),
            (has_voxel ? of_voxel : 0) | (is_border ? Seen::kMayStartStretch : 0)};
  }

  // `voxels` is the sum up to position i, itself included.
  HASHERY_HOST_DEVICE int64_t StretchAt(int64_t i, int64_t voxels) const {
    const LabelLayout& layout = sorted.layout;
    if (i < 0) return -1;
    if (i == sorted.count) return layout.batch * kStretches;
    const int64_t first = layout.ItemOf(sorted.LabelAt(i)) * kStretches;
    const Label cell = layout.CellOf(sorted.LabelAt(i));
    if (cell >= layout.cells) return first + (cell == layout.cells ? kOutOfRange : kNotFinite);
    const bool is_cut = layout.batch == 1 ? voxels > max_voxels : IsRankedOut(i);
    return first + (is_cut ? kInCutVoxels : kInKeptVoxels);
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, const Seen& own) const {
    const uint32_t voxels = VoxelsIn(before + static_cast<uint64_t>(own));
    const bool is_cut = sorted.layout.batch == 1 && voxels > static_cast<uint32_t>(max_voxels);
    const uint32_t flags = own.flags;
    if (!is_cut) {
      if ((flags & Seen::kKeepsPoint) != 0) output.point_indices[PointsIn(before)] = own.index;
      if ((flags & Seen::kHasVoxel) != 0 && output.point_voxels != nullptr)
        output.point_voxels[own.index] = voxels - 1;
      if ((flags & Seen::kStartsVoxel) != 0)
        output.StartVoxel(voxels - 1, PointsIn(before), own.label, sorted.layout);
    }
    if ((flags & (Seen::kMayStartStretch | (is_cut ? Seen::kStartsVoxel : 0))) == 0) return;
    const int64_t stretch = StretchAt(i, voxels);
    HASHERY_ROLLED
    for (int64_t passed = StretchAt(i - 1, VoxelsIn(before)) + 1; passed <= stretch; ++passed) {
      StartStretch(passed, i, before);
    }
  }

  HASHERY_HOST_DEVICE void StartStretch(int64_t stretch, int64_t i, uint64_t before) const {
    const uint32_t voxels = VoxelsIn(before);
    const uint32_t all_voxels = voxels_up_to == nullptr || i == 0 ? voxels : voxels_up_to[i - 1];
    marks[stretch] = {static_cast<uint32_t>(i), all_voxels, voxels, PointsIn(before)};
    if (stretch == 0) output.batch_splits[0] = 0;
    if (stretch % kStretches != kInCutVoxels) return;
    const int64_t next_item = stretch / kStretches + 1;
    output.batch_splits[next_item] = voxels;
    if (next_item == sorted.layout.batch) output.point_row_splits[voxels] = PointsIn(before);
  }
};

}  // namespace hashery::voxel_steps
