#pragma once

#include <cstdint>
#include <limits>

#include "engine/device/tile.h"
#include "engine/voxel/grid_views.h"

namespace hashery::grid_steps {

// Arrays for voxels, in device memory. proto/hashery/v1/grid.proto describes each field.
struct VoxelOutput {
  int64_t* rows;
  Cell* coords;
  int64_t* counts;
  Position* centroids;
  double* times;
  double* features;  // `capacity` values of the first feature, then of the second, and so on.
  int64_t capacity;
  double* distances;  // For the nearest voxels only.
  // Null if they are not wanted. The first two need a grid with covariance.
  Position* normals;
  std::array<Position, 3>* covariances;
  uint64_t* states;
};

// Fills in all but the distances from the rows.
struct ReadVoxels {
  GridView grid;
  VoxelOutput output;

  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = output.rows[i];
    const bool found = row != kNoRow;
    output.coords[i] = found ? grid.CellOf(row) : Cell{};
    const VoxelState state = grid.StateOf(found ? row : 0);
    output.counts[i] = found ? static_cast<int64_t>(state.voxel->count) : 0;
    output.centroids[i] = found ? grid.CentroidOf(row) : Position{kNan, kNan, kNan};
    output.times[i] = found ? FromOrderedBits(state.voxel->time) : kNan;
    for (int feature = 0; feature < grid.layout.feature_count; ++feature) {
      output.features[feature * output.capacity + i] =
          found ? grid.layout.ValueOf(state, feature) : kNan;
    }
  }
};

struct ReadShapes {
  GridView grid;
  VoxelOutput output;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    // In longest edges, squared. Rounding alone makes a line of points a tenth as wide.
    constexpr double kLeastWidth = 1e-8;
    constexpr Position kNone = {ReadVoxels::kNan, ReadVoxels::kNan, ReadVoxels::kNan};
    const int64_t row = output.rows[i];
    if (row == kNoRow) {
      output.covariances[i] = {kNone, kNone, kNone};
      output.normals[i] = kNone;
      return;
    }
    const Spread covariance = grid.StateOf(row).Covariance().StretchedBy(grid.geometry.voxel_size);
    output.covariances[i] = {covariance.row(0), covariance.row(1), covariance.row(2)};
    const double edge = grid.geometry.longest_edge();
    const PlaneFit plane = FitPlane(covariance);
    const bool has_normal =
        plane.width > kLeastWidth * edge * edge && Dot(plane.normal, plane.normal) > 0;
    output.normals[i] = has_normal ? plane.normal : kNone;
  }
};

// For rows that all have a voxel. A tile copies each state.
struct PackStates {
  GridView grid;
  VoxelOutput output;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    const StateLayout& layout = grid.layout;
    const VoxelState state = grid.StateOf(output.rows[i]);
    uint64_t* to = output.states + i * layout.words();
    const auto append = [&](const void* part, int words) {
      for (int k = tile.thread; k < words; k += tile.size) {
        to[k] = static_cast<const uint64_t*>(part)[k];
      }
      to += words;
    };
    append(state.voxel, StateLayout::kVoxelWords);
    append(state.features, layout.feature_count);
    append(state.extras, layout.extra_count);
    append(state.moments, layout.moment_words);
    append(state.tallies, layout.tally_words);
  }
};

// A point with no cell gets any, and the lookup's result is then undone.
struct CellsOfPoints {
  AnyPoints points;
  Geometry geometry;
  Cell* cells;
  bool* has_cell;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    Cell cell{};
    Offsets offsets;
    has_cell[i] = geometry.Locate(points.PositionOf(i), cell, offsets);
    cells[i] = cell;
  }
};

struct ForgetPointsWithoutCell {
  const bool* has_cell;
  int64_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    if (!has_cell[i]) rows[i] = kNoRow;
  }
};

struct FlagCoarseQueries {
  AnyPoints points;
  Position float32_limits;
  CoarseAxes* coarse_axes;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const Position p = points.PositionOf(i);
    if (IsFinite(p)) FlagCoarseAxes(p, float32_limits, *coarse_axes);
  }
};

struct RegionTest {
  enum class Kind : uint8_t { kNone, kBox, kSphere };

  static RegionTest Of(const std::optional<Region>& region) {
    if (!region) return {};
    if (const auto* box = std::get_if<Box>(&*region)) return {Kind::kBox, *box};
    return {.kind = Kind::kSphere, .sphere = std::get<Sphere>(*region)};
  }

  Kind kind = Kind::kNone;
  Box box;
  Sphere sphere;

  HASHERY_HOST_DEVICE bool Holds(const Position& p) const {
    if (kind == Kind::kSphere) return Distance(p, sphere.center) <= sphere.radius;
    bool holds = true;
    for (int axis = 0; axis < 3; ++axis)
      holds &= p[axis] >= box.min[axis] && p[axis] <= box.max[axis];
    return holds;
  }
};

// Lists the first `most` voxels from row `first` on that pass a filter, in either or neither list.
struct ListVoxels {
  GridView grid;
  RegionTest inside;
  RegionTest outside;
  double older_than;
  uint64_t min_count;
  int64_t first = 0;
  uint64_t most = 0;
  int64_t* rows = nullptr;
  uint32_t* narrow_rows = nullptr;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const int64_t row = first + i;
    if (grid.stored.IsErased(row)) return 0;
    const Voxel& voxel = grid.VoxelOf(row);
    if (voxel.count < min_count || FromOrderedBits(voxel.time) >= older_than) return 0;
    const bool has_inside = inside.kind != RegionTest::Kind::kNone;
    const bool has_outside = outside.kind != RegionTest::Kind::kNone;
    if (!has_inside && !has_outside) return 1;
    const Position centroid = grid.CentroidOf(row);
    if (has_inside && !inside.Holds(centroid)) return 0;
    return has_outside && outside.Holds(centroid) ? 0 : 1;
  }

  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own == 0 || before >= most) return;
    if (rows != nullptr) rows[before] = first + i;
    if (narrow_rows != nullptr) narrow_rows[before] = static_cast<uint32_t>(first + i);
  }
};

}  // namespace hashery::grid_steps
