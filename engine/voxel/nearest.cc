#include "engine/voxel/nearest.h"

#include <algorithm>
#include <cmath>

#include "engine/device/executor.h"

namespace hashery {
namespace {

using grid_steps::CellSearch;
using grid_steps::VoxelTree;

// As powers of 2.
struct WorkBits {
  int at_a_time;  // Cells, or visits in a tree.
  int tree_rows;
  int visits_in_all;  // The grid's other requests wait for the whole search.
};

WorkBits WorkBitsOn(const Device& device) {
  return device.is_cpu() ? WorkBits{20, 19, 28} : WorkBits{27, 22, 32};
}

// In shortest edges: the reach of the first round, and the most that any has.
constexpr double kFirstReach = 1.5;
constexpr double kWidestReach = 14;
static_assert(kWidestReach <= grid_steps::CellMarks::kFarthest);

// From this many on, each point searches the marks with one thread and not with a warp.
constexpr int64_t kPointsThatFillGpu = 32768;

}  // namespace

absl::Status NearestSearch::Continue() {
  if (stage_ == Stage::kStart) return Start();
  if (stage_ == Stage::kSearchCells) return SearchCells();
  return stage_ == Stage::kBuildTree ? BuildTree() : WalkTree();
}

int64_t NearestSearch::CellsWithin(double distance) const {
  int64_t cells = 1;
  for (const double size : cells_.grid().geometry.voxel_size) {
    cells *= static_cast<int64_t>(2 * distance / size) + 2;
  }
  return cells;
}

absl::Status NearestSearch::Start() {
  open_count_ = open_.points.count;
  HASHERY_ASSIGN_OR_RETURN(
      lists_, device_.Allocate<grid_steps::Neighbour>(open_count_ * open_.lists.length));
  open_.lists.entries = lists_.data();
  // A small radius takes one launch, and no wait for the number of open points.
  const double first = kFirstReach * cells_.grid().geometry.shortest_edge();
  farthest_ = radius_ <= CellSearch::kGrowth * first ? radius_ : first;
  stage_ = Stage::kSearchCells;
  return SearchCells();
}

absl::Status NearestSearch::SearchCells() {
  if (marks_.empty() &&
      Marks::AreWorthMaking(device_, cells_.grid(), CellsWithin(farthest_) * open_count_)) {
    const double widest = std::min(radius_, kWidestReach * cells_.grid().geometry.shortest_edge());
    HASHERY_ASSIGN_OR_RETURN(marks_, Marks::Make(device_, open_count_,
                                                 grid_steps::WantMarks{cells_, {}, open_, widest}));
  }
  const int64_t most = (int64_t{1} << WorkBitsOn(device_).at_a_time) / CellsWithin(farthest_);
  const int64_t count = std::min(open_count_ - next_point_, most);
  const grid_steps::SearchCells round{cells_, open_, next_point_, radius_, searched_, farthest_};
  if (!marks_.empty()) {
    const int threads = device_.is_cuda() && count >= kPointsThatFillGpu ? 1 : Tile::kLargest;
    ForEachTile(device_, count, threads, grid_steps::SearchMarkedCells{round, marks_.view()});
  } else {
    // Most points end in the first boxes, which have few cells.
    ForEachTile(device_, count, searched_ == CellSearch::kNothing ? 16 : Tile::kLargest, round);
  }
  next_point_ += count;
  return next_point_ < open_count_ ? device_.Wait() : EndRound();
}

absl::Status NearestSearch::EndRound() {
  if (farthest_ >= radius_) return Finish();
  HASHERY_ASSIGN_OR_RETURN(Buffer<uint32_t> still_open, device_.Allocate<uint32_t>(open_count_));
  HASHERY_ASSIGN_OR_RETURN(
      open_count_, ScanAndCount(device_, open_count_,
                                grid_steps::KeepPointsOpen{open_, farthest_, still_open.data()}));
  if (open_count_ == 0) return Finish();
  open_points_ = std::move(still_open);
  open_.open = open_points_.data();
  next_point_ = 0;
  searched_ = farthest_;
  farthest_ = std::min(CellSearch::kGrowth * searched_, radius_);

  // A tree costs about as much as looking at this many cells.
  const int64_t tree_cost = 2 * cells_.grid().stored.end + 300 * open_count_;
  if (farthest_ > kWidestReach * cells_.grid().geometry.shortest_edge() ||
      CellsWithin(farthest_) * open_count_ > tree_cost) {
    stage_ = Stage::kBuildTree;
  }
  return absl::OkStatus();
}

absl::Status NearestSearch::BuildTree() {
  tree_rows_.reset();
  tree_nodes_ = {};
  const grid_steps::GridView& grid = cells_.grid();
  if (next_row_ == grid.stored.end) return Finish();
  // At about 40 bytes a row, a tree fits in the memory that tables leave free for requests.
  const int64_t most = std::clamp<int64_t>(device_.budget().limit() / 2048, 1,
                                           int64_t{1} << WorkBitsOn(device_).tree_rows);
  const int64_t rows = std::min(grid.stored.end - next_row_, most);

  HASHERY_ASSIGN_OR_RETURN(const auto wanted, device_.Allocate<grid_steps::WantedCells>(1));
  device_.Fill(wanted.data(), 0, wanted.bytes());
  ForEach(device_, open_count_, grid_steps::BoundWantedCells{open_, grid.geometry, wanted.data()});
  grid_steps::ListWantedVoxels list{grid, wanted.data(), next_row_};
  next_row_ += rows;
  HASHERY_ASSIGN_OR_RETURN(const int64_t count, ScanAndCount(device_, rows, list));
  if (count == 0) return absl::OkStatus();

  HASHERY_ASSIGN_OR_RETURN(tree_rows_, Sorter<uint64_t>::Create(device_, count));
  list.places = tree_rows_->keys();
  list.rows = tree_rows_->values();
  Scan(device_, rows, list);
  tree_rows_->Sort(0, 3 * grid_steps::ListWantedVoxels::kBitsOfAxis);
  const int64_t leaves = NextPowerOfTwo(CeilDiv(count, VoxelTree::kLeafVoxels));
  HASHERY_ASSIGN_OR_RETURN(tree_nodes_, device_.Allocate<grid_steps::TreeNode>(2 * leaves));
  const VoxelTree tree{grid, tree_rows_->values(), count, tree_nodes_.data(), leaves};
  for (int64_t first = leaves; first > 0; first /= 2) {
    ForEach(device_, first, grid_steps::BuildTreeLevel{tree, first});
  }
  next_point_ = 0;
  stage_ = Stage::kWalkTree;
  return device_.Wait();
}

absl::Status NearestSearch::WalkTree() {
  constexpr int64_t kMostVisits = grid_steps::WalkTree::kMostVisits;
  const WorkBits bits = WorkBitsOn(device_);
  const int64_t most = std::min(open_count_, (int64_t{1} << bits.at_a_time) / kMostVisits);
  if (walks_.size() == 0) {
    HASHERY_ASSIGN_OR_RETURN(walks_, device_.Allocate<grid_steps::TreeWalk>(most));
  }
  const int64_t count = std::min(open_count_ - next_point_, most);
  const VoxelTree tree{cells_.grid(), tree_rows_->values(), tree_rows_->count(), tree_nodes_.data(),
                       tree_nodes_.size() / 2};
  ForEach(device_, count,
          grid_steps::WalkTree{tree, open_, next_point_, !are_walks_under_way_, walks_.data()},
          kMostVisits);
  HASHERY_ASSIGN_OR_RETURN(const int64_t sum,
                           ScanAndCount(device_, count, grid_steps::CountWalks{walks_.data()}));
  are_walks_under_way_ = sum >> 32 != 0;
  if (!are_walks_under_way_) next_point_ += count;
  if (next_point_ == open_count_) stage_ = Stage::kBuildTree;

  visits_ += sum & 0xffffffff;
  if (visits_ <= int64_t{1} << bits.visits_in_all) return absl::OkStatus();
  return ResourceExhausted("the search would look at more than 2^", bits.visits_in_all,
                           " voxels or groups of them, since ", open_count_,
                           " points have too few near; use a smaller radius, or fewer points in "
                           "one request");
}

absl::Status NearestSearch::Finish() {
  ForEach(device_, lists_.size(),
          grid_steps::ReportNeighbours{lists_.data(), output_.rows, output_.distances});
  stage_ = Stage::kDone;
  return absl::OkStatus();
}

absl::Status Grid::FindNearest(const AnyPoints& points, double radius, int k,
                               const VoxelOutput& output) {
  NearestSearch search(*this, points, radius, k, output);
  while (!search.is_done()) HASHERY_RETURN_IF_ERROR(search.Continue());
  return absl::OkStatus();
}

}  // namespace hashery
