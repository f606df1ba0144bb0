#include "engine/voxel/nearest.h"

#include <algorithm>
#include <cmath>

#include "engine/device/executor.h"

namespace hashery {
namespace {

using grid_steps::CandidateBlock;
using grid_steps::Neighbour;

// Numbers of candidates, which are cells or voxels, as powers of 2.
struct WorkBits {
  int in_block;
  int at_a_time;
  int in_all;  // The grid's other requests wait for the whole search.
};

WorkBits WorkBitsOn(const Device& device) {
  return device.is_cpu() ? WorkBits{19, 19, 28} : WorkBits{22, 24, 32};
}

// In cells. It is far more than rounding can move a point or a centroid across a border.
constexpr double kBorderSlack = 1e-3;

}  // namespace

absl::Status NearestSearch::Continue() {
  if (!std::exchange(has_started_, true)) HASHERY_RETURN_IF_ERROR(Start());
  int64_t allowed = int64_t{1} << WorkBitsOn(grid_.device_).at_a_time;
  while (!is_done_ && allowed > 0) {
    HASHERY_RETURN_IF_ERROR(SearchBlocks(allowed));
    if (round_.next_point == open_count_) HASHERY_RETURN_IF_ERROR(EndRound());
  }
  return absl::OkStatus();
}

absl::Status NearestSearch::Start() {
  Device& device = grid_.device_;
  HASHERY_ASSIGN_OR_RETURN(best_, device.Allocate<Neighbour>(points_.count));
  HASHERY_ASSIGN_OR_RETURN(open_, device.Allocate<uint32_t>(points_.count));
  HASHERY_ASSIGN_OR_RETURN(still_open_, device.Allocate<uint32_t>(points_.count));
  HASHERY_ASSIGN_OR_RETURN(
      open_count_, ScanAndCount(device, points_.count,
                                grid_steps::OpenFinitePoints{points_, best_.data(), open_.data()}));
  // Just under one cell, which the 27 around a point cover.
  return StartRound((1 - 2 * kBorderSlack) * std::ranges::min(view_.geometry.voxel_size));
}

absl::Status NearestSearch::StartRound(double distance) {
  if (open_count_ == 0 || view_.stored.size == 0) return Finish();
  round_ = {.distance = std::min(distance, radius_), .candidates = view_.stored.end};
  Position reach;
  double cells = 1;
  for (int axis = 0; axis < 3; ++axis) {
    reach[axis] = std::floor(round_.distance / view_.geometry.voxel_size[axis] + kBorderSlack) + 1;
    cells *= 2 * reach[axis] + 1;
  }
  if (cells < static_cast<double>(view_.stored.end)) {
    std::ranges::copy(reach, round_.reach.emplace().begin());
    round_.candidates = static_cast<int64_t>(cells);
  }
  const int most_bits = WorkBitsOn(grid_.device_).in_all;
  candidates_in_all_rounds_ += round_.candidates * open_count_;
  if (candidates_in_all_rounds_ <= int64_t{1} << most_bits) return absl::OkStatus();
  return ResourceExhausted(
      "the search would look at more than 2^", most_bits, " cells or voxels, since ", open_count_,
      " points have none near; use a smaller radius, or ", "fewer points in one request");
}

absl::Status NearestSearch::SearchBlocks(int64_t& allowed) {
  Device& device = grid_.device_;
  // At 20 bytes a candidate, a block fits in the memory that tables leave free for requests.
  const int64_t largest = std::clamp<int64_t>(device.budget().limit() / 1024, 1,
                                              int64_t{1} << WorkBitsOn(device).in_block);
  const int64_t length = std::min(round_.candidates, largest);
  const int64_t points = std::min(open_count_, largest / length);
  HASHERY_ASSIGN_OR_RETURN(const auto cells,
                           device.Allocate<grid_steps::Cell>(round_.reach ? points * length : 0));
  HASHERY_ASSIGN_OR_RETURN(const auto rows, device.Allocate<int64_t>(cells.size()));
  HASHERY_ASSIGN_OR_RETURN(
      const auto best_of_slice,
      device.Allocate<Neighbour>(points * CeilDiv(length, CandidateBlock::kSliceLength)));
  while (round_.next_point < open_count_ && allowed > 0) {
    const int64_t count = std::min(points, open_count_ - round_.next_point);
    const CandidateBlock block{points_, open_.data() + round_.next_point, round_.next_candidate,
                               std::min(length, round_.candidates - round_.next_candidate)};
    if (round_.reach) {
      ForEach(device, count * block.length,
              grid_steps::ListCellsAround{block, view_.geometry, *round_.reach, cells.data()});
      HASHERY_RETURN_IF_ERROR(grid_.table_.Find({cells.data(), count * block.length, rows.data()}));
    }
    ForEach(device, count * block.slices(),
            grid_steps::FindBestOfSlices{block, view_, rows.data(), best_of_slice.data()},
            std::min(block.length, CandidateBlock::kSliceLength));
    ForEach(device, count, grid_steps::MergeSlices{block, best_of_slice.data(), best_.data()});

    allowed -= count * block.length;
    round_.next_candidate = (round_.next_candidate + block.length) % round_.candidates;
    if (round_.next_candidate == 0) round_.next_point += count;
  }
  return absl::OkStatus();
}

absl::Status NearestSearch::EndRound() {
  if (!round_.reach || round_.distance >= radius_) return Finish();
  HASHERY_ASSIGN_OR_RETURN(
      open_count_, ScanAndCount(grid_.device_, open_count_,
                                grid_steps::KeepPointsOpen{open_.data(), best_.data(),
                                                           round_.distance, still_open_.data()}));
  std::swap(open_, still_open_);
  return StartRound(2 * round_.distance);
}

absl::Status NearestSearch::Finish() {
  ForEach(grid_.device_, points_.count,
          grid_steps::ReportNeighbours{best_.data(), radius_, output_.rows, output_.distances});
  is_done_ = true;
  return absl::OkStatus();
}

absl::Status Grid::FindNearest(const AnyPoints& points, double radius, const VoxelOutput& output) {
  NearestSearch search(*this, points, radius, output);
  while (!search.is_done()) HASHERY_RETURN_IF_ERROR(search.Continue());
  return absl::OkStatus();
}

}  // namespace hashery
