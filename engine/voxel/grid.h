#pragma once

#include <cstdint>
#include <vector>

#include "engine/core/grid_spec.h"
#include "engine/core/registration.h"
#include "engine/device/readback.h"
#include "engine/table/table.h"
#include "engine/voxel/grid_insert_steps.h"
#include "engine/voxel/grid_query_steps.h"
#include "engine/voxel/merge_steps.h"

namespace hashery {

using grid_steps::AnyPoints;
using grid_steps::CoarseAxes;
using grid_steps::VoxelOutput;

// Checks points for a grid that takes `features` columns after their position.
absl::Status ValidateGridPoints(const TensorType& points, const std::vector<FeatureSpec>& features);
// For a type that ValidateGridPoints accepts, and data in device memory.
AnyPoints PointsAt(const TensorType& type, const void* data);

// The points of a batch of inserts that go into the grid. The buffers are device memory, but for
// the last, and the device must be waited for before they are dropped.
struct LocatedPoints {
  // What became of one request's points, once Grid::Add has been waited for.
  InsertedPoints CountsOf(size_t request) const;

  AnyPoints points;
  std::vector<grid_steps::Request> requests;
  InsertedPoints counts;  // Of the whole batch.
  Buffer<grid_steps::Cell> cells;
  Buffer<grid_steps::Placement> placements;
  // From Grid::Add, for each point kept.
  Buffer<int64_t> rows;
  Buffer<bool> inserted;
  // Only if there are several requests.
  Buffer<grid_steps::Request> merged_requests;
  Buffer<grid_steps::TallyRequests::Tally> tallies;
  Buffer<grid_steps::TallyRequests::Tally> tallies_on_host;
};

// Another grid's voxels on their way into this one. The buffers are device memory.
struct LocatedVoxels {
  grid_steps::IncomingVoxels incoming;
  MergedVoxels counts;
  Buffer<grid_steps::Cell> cells;
  // From Grid::Add.
  Buffer<int64_t> rows;
  Buffer<bool> inserted;
};

// Treats the rows of a table made from GridSpec::ToTable as voxels. A Grid has no state of its own.
// Its operations are as a table's are: deterministic, whole or not at all, and ready after the
// device's next Wait. Pointers are to device memory. Erasing by cell is the table's own Erase.
class Grid {
 public:
  Grid(Device& device, const GridSpec& spec, Table& table)
      : device_(device), spec_(spec), table_(table) {}

  // An insert is Locate, which changes nothing, and then Add. The points must outlive both.
  absl::StatusOr<LocatedPoints> Locate(const AnyPoints& points,
                                       const InsertPointsOptions& options) const {
    return LocateMerged(points, {RequestOf(options, points.count)});
  }
  absl::Status Add(LocatedPoints& located);
  // Locate, for the points of several requests one after the other. Add then gives the same bits as
  // inserting them in turn.
  absl::StatusOr<LocatedPoints> LocateMerged(const AnyPoints& points,
                                             std::vector<grid_steps::Request> requests) const {
    return LocateFor(grid_steps::StateLayout(spec_), points, std::move(requests));
  }
  // A request without a time gets the clock's.
  grid_steps::Request RequestOf(const InsertPointsOptions& options, int64_t end) const;

  // A merge goes as an insert does. `source` must pass GridSpec::ValidateMergeOf.
  absl::StatusOr<LocatedVoxels> LocateVoxels(const GridSpec& source, const void* cells,
                                             const uint64_t* states, int64_t count,
                                             const std::optional<Pose>& pose) const;
  absl::Status Add(LocatedVoxels& located);

  // A whole PoseSearch.
  absl::StatusOr<Registration> Register(const AnyPoints& points,
                                        const RegisterOptions& options) const;

  // These four fill in the output's rows, and Read fills in the rest from them.
  absl::Status FindCells(const void* cells, int64_t count, const VoxelOutput& output);
  absl::Status FindPoints(const AnyPoints& points, const VoxelOutput& output);
  // A whole NearestSearch. It fills in the distances too.
  absl::Status FindNearest(const AnyPoints& points, double radius, int k,
                           const VoxelOutput& output);
  // The first `most` voxels in rows from `first` up to `end`. Returns how many it listed.
  absl::StatusOr<int64_t> List(const VoxelFilter& filter, int64_t first, int64_t end, int64_t most,
                               const VoxelOutput& output) const;
  void Read(int64_t count, const VoxelOutput& output) const;

  // Whether a query's points are precise enough is found out beside the query, at no wait of its
  // own: the second of these is called once the device has been waited for.
  absl::StatusOr<Readback<CoarseAxes>> FlagCoarseQueries(const AnyPoints& points) const;
  absl::Status CheckCoarseQueries(const Readback<CoarseAxes>& flags) const;
  // Refuses a filter that uses the clock, if the grid's times are on another scale.
  absl::Status CheckTimeScale(const VoxelFilter& filter) const;

  absl::StatusOr<int64_t> Count(const VoxelFilter& filter) const;
  // `count` is what Count has just returned for this filter.
  absl::Status Erase(const VoxelFilter& filter, int64_t count);

 private:
  friend class NearestSearch;
  friend class PoseSearch;

  // The points have the features of `layout`.
  absl::StatusOr<LocatedPoints> LocateFor(const grid_steps::StateLayout& layout,
                                          const AnyPoints& points,
                                          std::vector<grid_steps::Request> requests) const;
  // Gives each cell its row, in `rows`, and returns how many voxels that added.
  absl::StatusOr<int64_t> InsertCells(const Buffer<grid_steps::Cell>& cells, int64_t count,
                                      Buffer<int64_t>& rows, Buffer<bool>& inserted);
  absl::Status OutOfReach(absl::string_view what, int64_t number) const;

  grid_steps::Geometry geometry() const { return {spec_.origin, spec_.voxel_size}; }
  // Valid until the table grows.
  grid_steps::GridView View() const;
  grid_steps::ListVoxels Listing(const VoxelFilter& filter) const;

  Device& device_;
  const GridSpec& spec_;
  Table& table_;
};

}  // namespace hashery
