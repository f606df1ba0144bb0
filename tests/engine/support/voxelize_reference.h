#pragma once

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/core/voxelize_settings.h"
#include "tests/engine/support/calls.h"

namespace hashery::voxelize_reference {

using Longs = std::vector<int64_t>;

struct HostVoxels {
  std::vector<int32_t> coords;
  Longs indices;
  Longs point_splits = {0};
  Longs batch_splits = {0};
  Shape shape;
  Dropped dropped;
  Longs point_voxels;
  std::vector<int32_t> counts;
  // As bits, so that NaNs compare.
  std::string dense;
  std::string means;

  bool operator==(const HostVoxels&) const = default;
};

// Both conventions written out, one point at a time.
template <typename Real>
class Reference {
 public:
  Reference(const std::vector<Real>& points, int64_t columns, const VoxelizeSettings& settings)
      : points_(points), columns_(columns), settings_(settings) {}

  HostVoxels Run(const Longs& splits) && {
    for (int axis = 0; axis < settings_.dims(); ++axis) out_.shape.push_back(Cells(axis));
    if (is_mmcv()) std::ranges::reverse(out_.shape);
    if (settings_.point_voxels) out_.point_voxels.assign(splits.back(), -1);
    for (size_t item = 0; item + 1 < splits.size(); ++item) {
      int64_t rank = 0;
      for (const auto& [cell, members] : Group(splits[item], splits[item + 1])) {
        if (rank++ < settings_.max_voxels.value_or(INT64_MAX)) {
          AddVoxel(item, cell, members);
        } else {
          out_.dropped.voxels += 1;
          out_.dropped.max_voxels_points += std::ssize(members);
        }
      }
      out_.batch_splits.push_back(std::ssize(out_.point_splits) - 1);
    }
    return std::move(out_);
  }

 private:
  using Cell = std::vector<int32_t>;  // x last, so that x is fastest in a map.

  bool is_mmcv() const { return settings_.convention == Convention::kMmcv; }

  Real Scaled(Real x, int axis) const {
    const Real offset = x - static_cast<Real>(settings_.range_min[axis]);
    const auto size = static_cast<Real>(settings_.voxel_size[axis]);
    return is_mmcv() ? offset / size : offset * (1 / size);
  }

  int32_t Cells(int axis) const {
    const Real span = Scaled(static_cast<Real>(settings_.range_max[axis]), axis);
    return is_mmcv() ? std::round(span) : std::ceil(span);
  }

  std::vector<std::pair<Cell, Longs>> Group(int64_t first, int64_t end) {
    std::map<Cell, Longs> voxels;
    for (int64_t i = first; i < end; ++i) {
      Cell cell;
      bool finite = true;
      for (int axis = settings_.dims() - 1; axis >= 0; --axis) {
        const Real x = points_[i * columns_ + axis];
        const Real at = std::floor(Scaled(x, axis));
        finite = finite && std::isfinite(x);
        if (is_mmcv() ? at >= 0 && at < Cells(axis)
                      : x >= static_cast<Real>(settings_.range_min[axis]) &&
                            x <= static_cast<Real>(settings_.range_max[axis])) {
          cell.push_back(std::min<int32_t>(at, Cells(axis) - 1));
        }
      }
      if (std::ssize(cell) == settings_.dims()) {
        voxels[cell].push_back(i);
      } else {
        ++(finite ? out_.dropped.out_of_range_points : out_.dropped.non_finite_points);
      }
    }
    std::vector<std::pair<Cell, Longs>> ordered(voxels.begin(), voxels.end());
    if (is_mmcv())
      std::ranges::sort(ordered, {}, [](const auto& voxel) { return voxel.second[0]; });
    return ordered;
  }

  void AddVoxel(int32_t item, Cell cell, Longs members) {
    for (const int64_t i : members) {
      if (settings_.point_voxels) out_.point_voxels[i] = std::ssize(out_.point_splits) - 1;
    }
    const int64_t kept =
        std::min(std::ssize(members), settings_.max_points_per_voxel.value_or(INT64_MAX));
    out_.dropped.max_points_per_voxel_points += std::ssize(members) - kept;
    members.resize(kept);
    if (!is_mmcv()) std::ranges::reverse(cell);
    if (settings_.batch_index) out_.coords.push_back(item);
    out_.coords.insert(out_.coords.end(), cell.begin(), cell.end());
    out_.indices.insert(out_.indices.end(), members.begin(), members.end());
    out_.point_splits.push_back(std::ssize(out_.indices));

    std::vector<Real> dense(settings_.max_points_per_voxel.value_or(kept) * columns_);
    std::vector<Real> means(columns_);
    for (int64_t column = 0; column < columns_; ++column) {
      double sum = 0;
      int64_t finite = 0;
      for (int64_t slot = 0; slot < kept; ++slot) {
        const Real value = points_[members[slot] * columns_ + column];
        dense[slot * columns_ + column] = value;
        if (!std::isfinite(value)) continue;
        sum += value;
        ++finite;
      }
      means[column] = finite == 0 ? NAN : static_cast<Real>(sum / finite);
    }
    if (settings_.dense || settings_.means) out_.counts.push_back(kept);
    if (settings_.dense) out_.dense += BytesOf(dense);
    if (settings_.means) out_.means += BytesOf(means);
  }

  const std::vector<Real>& points_;
  const int64_t columns_;
  const VoxelizeSettings& settings_;
  HostVoxels out_;
};

}  // namespace hashery::voxelize_reference
