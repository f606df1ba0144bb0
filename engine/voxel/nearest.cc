#include <algorithm>
#include <cmath>

#include "engine/device/executor.h"
#include "engine/voxel/grid.h"
#include "engine/voxel/nearest_steps.h"

namespace hashery {
namespace {

using grid_steps::CandidateBlock;
using grid_steps::Neighbour;

// A search holds the device, so it may look at only 2 to this power of cells or voxels.
constexpr int kWorkBitsOnGpu = 32;
constexpr int kWorkBitsOnCpu = 28;
constexpr int64_t kLargestBlock = int64_t{1} << 22;
// In cells. It is far more than rounding can move a point or a centroid across a border.
constexpr double kBorderSlack = 1e-3;

}  // namespace

// nearest_steps.h describes the method.
class Grid::NearestSearch {
 public:
  NearestSearch(Grid& grid, const AnyPoints& points)
      : grid_(grid), device_(grid.device_), view_(grid.View()), points_(points) {}

  absl::Status Run(double radius, const VoxelOutput& output) {
    HASHERY_ASSIGN_OR_RETURN(best_, device_.Allocate<Neighbour>(points_.count));
    HASHERY_ASSIGN_OR_RETURN(open_, device_.Allocate<uint32_t>(points_.count));
    HASHERY_ASSIGN_OR_RETURN(Buffer<uint32_t> still_open,
                             device_.Allocate<uint32_t>(points_.count));
    HASHERY_ASSIGN_OR_RETURN(open_count_, ScanAndCount(device_, points_.count,
                                                       grid_steps::OpenFinitePoints{
                                                           points_, best_.data(), open_.data()}));
    // Just under one cell, which the 27 around a point cover.
    double covered = (1 - 2 * kBorderSlack) * std::ranges::min(grid_.spec_.voxel_size);
    for (; open_count_ > 0 && view_.stored.size > 0; covered *= 2) {
      HASHERY_ASSIGN_OR_RETURN(const bool saw_all, SearchWithin(std::min(covered, radius)));
      if (saw_all || covered >= radius) break;
      HASHERY_ASSIGN_OR_RETURN(
          open_count_, ScanAndCount(device_, open_count_,
                                    grid_steps::KeepPointsOpen{open_.data(), best_.data(), covered,
                                                               still_open.data()}));
      std::swap(open_, still_open);
    }
    ForEach(device_, points_.count,
            grid_steps::ReportNeighbours{best_.data(), radius, output.rows, output.distances});
    return absl::OkStatus();
  }

 private:
  using Reach = std::array<uint32_t, 3>;

  // Returns whether it looked at every voxel.
  absl::StatusOr<bool> SearchWithin(double distance) {
    Position reach;
    double cells = 1;
    for (int axis = 0; axis < 3; ++axis) {
      reach[axis] = std::floor(distance / grid_.spec_.voxel_size[axis] + kBorderSlack) + 1;
      cells *= 2 * reach[axis] + 1;
    }
    const bool reads_rows = cells >= static_cast<double>(view_.stored.end);
    const int64_t each = reads_rows ? view_.stored.end : static_cast<int64_t>(cells);
    const int work_bits = device_.is_cpu() ? kWorkBitsOnCpu : kWorkBitsOnGpu;
    if ((looked_at_ += each * open_count_) > int64_t{1} << work_bits) {
      return ResourceExhausted("the search would look at more than 2^", work_bits,
                               " cells or voxels, since ", open_count_,
                               " points have none near; use a smaller radius, or ",
                               "fewer points in one request");
    }
    std::optional<Reach> box;
    if (!reads_rows) std::ranges::copy(reach, box.emplace().begin());
    HASHERY_RETURN_IF_ERROR(SearchInBlocks(each, box));
    return reads_rows;
  }

  absl::Status SearchInBlocks(int64_t each, const std::optional<Reach>& box) {
    // At 20 bytes a candidate, a block fits in the memory that tables leave free for requests.
    const int64_t largest = std::clamp<int64_t>(device_.budget().limit() / 1024, 1, kLargestBlock);
    const int64_t length = std::min(each, largest);
    const int64_t points = std::min(open_count_, largest / length);
    HASHERY_ASSIGN_OR_RETURN(const auto cells,
                             device_.Allocate<grid_steps::Cell>(box ? points * length : 0));
    HASHERY_ASSIGN_OR_RETURN(const auto rows, device_.Allocate<int64_t>(cells.size()));
    HASHERY_ASSIGN_OR_RETURN(
        const auto best_of_slice,
        device_.Allocate<Neighbour>(points * CeilDiv(length, CandidateBlock::kSliceLength)));
    for (int64_t point = 0; point < open_count_; point += points) {
      const int64_t count = std::min(points, open_count_ - point);
      for (int64_t first = 0; first < each; first += length) {
        const CandidateBlock block{points_, open_.data() + point, first,
                                   std::min(length, each - first)};
        if (box) {
          ForEach(device_, count * block.length,
                  grid_steps::ListCellsAround{block, view_.geometry, *box, cells.data()});
          HASHERY_RETURN_IF_ERROR(
              grid_.table_.Find({cells.data(), count * block.length, rows.data()}));
        }
        ForEach(device_, count * block.slices(),
                grid_steps::FindBestOfSlices{block, view_, rows.data(), best_of_slice.data()});
        ForEach(device_, count, grid_steps::MergeSlices{block, best_of_slice.data(), best_.data()});
      }
    }
    return absl::OkStatus();
  }

  Grid& grid_;
  Device& device_;
  const grid_steps::GridView view_;
  const AnyPoints points_;
  Buffer<Neighbour> best_;
  Buffer<uint32_t> open_;
  int64_t open_count_ = 0;
  int64_t looked_at_ = 0;
};

absl::Status Grid::FindNearest(const AnyPoints& points, double radius, const VoxelOutput& output) {
  return NearestSearch(*this, points).Run(radius, output);
}

}  // namespace hashery
