#pragma once

// Adds the voxels of another grid, each a cell and a packed state, to a grid with the same
// features.

#include <cstdint>

#include "engine/voxel/grid_views.h"

namespace hashery::grid_steps {

struct IncomingVoxels {
  const Cell* cells;
  const uint64_t* states;
  // With a pose, a voxel goes whole into the cell of its moved centroid.
  bool has_pose;
  Pose pose;
  Geometry geometry;

  HASHERY_HOST_DEVICE Position MovedCentroid(int64_t i, const Voxel& voxel) const {
    return Move(pose, geometry.CentroidOf(cells[i], voxel));
  }
};

// Any one voxel of each kind.
struct RefusedVoxels {
  int64_t malformed = -1;
  int64_t without_cell = -1;
};

// Checks each state, since it comes from a caller, and gives it its cell in the grid.
struct LocateVoxels {
  StateLayout layout;
  Geometry geometry;
  IncomingVoxels incoming;
  Cell* cells;
  RefusedVoxels* refused;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const VoxelState state = layout.PackedAt(incoming.states, i);
    if (!CouldComeFromPoints(state)) return AtomicStore(&refused->malformed, i);
    Cell cell = incoming.cells[i];
    Offsets offsets;
    if (incoming.has_pose &&
        !geometry.Locate(incoming.MovedCentroid(i, *state.voxel), cell, offsets)) {
      AtomicStore(&refused->without_cell, i);
    }
    cells[i] = cell;
  }

  HASHERY_HOST_DEVICE bool CouldComeFromPoints(const VoxelState& state) const {
    const Voxel& voxel = *state.voxel;
    bool could = voxel.count > 0 && voxel.count <= kMaxPointsInMergedVoxel &&
                 std::isfinite(FromOrderedBits(voxel.time));
    for (int axis = 0; could && axis < 3; ++axis) {
      could = voxel.MeanOffset(axis) >= 0 && voxel.MeanOffset(axis) < 1;
    }
    for (int feature = 0; could && feature < layout.feature_count; ++feature) {
      const auto [rule, classes, place] = layout.features[feature];
      could = rule != FeatureRule::kMean || state.extras[place] <= voxel.count;
    }
    return could;
  }
};

// Over the incoming voxels sorted stably by row. One element adds all those of a row, in order.
struct AddVoxels {
  GridView grid;
  IncomingVoxels incoming;
  const uint32_t* sorted_rows;
  const uint32_t* positions;
  int64_t count;

  HASHERY_HOST_DEVICE void operator()(int64_t first) const {
    const uint32_t row = sorted_rows[first];
    if (first > 0 && sorted_rows[first - 1] == row) return;
    const VoxelState to = grid.StateOf(row);
    for (int64_t at = first; at < count && sorted_rows[at] == row; ++at) {
      const VoxelState from = grid.layout.PackedAt(incoming.states, positions[at]);
      for (int feature = 0; feature < grid.layout.feature_count; ++feature) {
        AddFeature(from, feature, to);
      }
      incoming.has_pose ? AddMovedSums(positions[at], from, to) : AddSums(from, to);
      to.voxel->count += from.voxel->count;
      Raise(to.voxel->time, from.voxel->time);
    }
  }

  // Before the voxel's count and time change.
  HASHERY_HOST_DEVICE void AddFeature(const VoxelState& from, int feature,
                                      const VoxelState& to) const {
    const auto [rule, classes, place] = grid.layout.features[feature];
    uint64_t& stored = to.features[feature];
    const uint64_t added = from.features[feature];
    if (rule == FeatureRule::kMean) {
      stored = BitCast<uint64_t>(WithOneNan(BitCast<double>(stored) + BitCast<double>(added)));
      to.extras[place] += from.extras[place];
    } else if (rule == FeatureRule::kLatest) {
      const uint64_t own_time = to.extras[place] != 0 ? to.extras[place] : to.voxel->time;
      const uint64_t time = from.extras[place] != 0 ? from.extras[place] : from.voxel->time;
      if (time >= own_time) stored = added;
      to.extras[place] = time >= own_time ? time : own_time;
    } else if (rule == FeatureRule::kVote) {
      for (int k = place; k < place + classes; ++k) {
        if (from.tallies[k] > 0) AddVotes(to.tallies[k], from.tallies[k]);
      }
    } else {
      Raise(stored, added);
    }
  }

  HASHERY_HOST_DEVICE static void AddSums(const VoxelState& from, const VoxelState& to) {
    to.voxel->offsets.Add(from.voxel->offsets);
    for (int k = 0; to.moments != nullptr && k < 2; ++k) (*to.moments)[k].Add((*from.moments)[k]);
  }

  // Adds the sums that the voxel's points would have about the cell that its centroid moves to.
  HASHERY_HOST_DEVICE void AddMovedSums(int64_t i, const VoxelState& from,
                                        const VoxelState& to) const {
    const uint64_t points = from.voxel->count;
    Cell cell;
    Offsets offsets{};
    grid.geometry.Locate(incoming.MovedCentroid(i, *from.voxel), cell, offsets);
    WideSums sums{};
    Position mean, inverse_size;
    for (int axis = 0; axis < 3; ++axis) {
      sums.Set(axis, ScaleToRange(points, offsets[axis]), points * offsets[axis]);
      mean[axis] = offsets[axis] * 0x1p-32;
      inverse_size[axis] = 1 / grid.geometry.voxel_size[axis];
    }
    to.voxel->offsets.Add(sums);
    if (to.moments == nullptr) return;

    const Spread turned =
        from.Covariance().StretchedBy(incoming.geometry.voxel_size).TurnedBy(incoming.pose);
    const Spread products = (turned.StretchedBy(inverse_size) + Spread::Along(mean)) *
                            (static_cast<double>(points) * 0x1p32);
    Moments moments{};
    HASHERY_UNROLL
    for (int k = 0; k < 6; ++k) moments[k / 3].SetNearest(k % 3, products.entries[k]);
    for (int k = 0; k < 2; ++k) (*to.moments)[k].Add(moments[k]);
  }
};

}  // namespace hashery::grid_steps
