#include "engine/voxel/pose_search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "engine/device/executor.h"

namespace hashery {
namespace {

using grid_steps::Alignment;
using grid_steps::Evidence;
using grid_steps::Motion;
using grid_steps::Symmetric;

// Of the scan's voxels. More would cost time, and make the pose no better.
constexpr int64_t kLargestSample = 65536;
constexpr int64_t kSmallestSample = 512;
constexpr int64_t kGroupsOfTerms = 128;

constexpr int kMostIterationsInStage = 16;
constexpr int kMostIterationsInLastStage = 32;
// In edges. A wider stage's is in its radius.
constexpr double kLastTolerance = 0.002;
constexpr double kWiderTolerance = 0.01;

constexpr int64_t kFewestInliers = 30;
// The least share of any motion that must go across the inliers' planes, as squares of distances.
// Streets have from a hundredth to a tenth, and a bare road or corridor less than a thousandth.
constexpr double kLeastFirmness = 0.003;

grid_steps::StateLayout NoFeatures() { return grid_steps::StateLayout(GridSpec()); }

// The nearest rotation, for one that was saved with few digits. Its error would otherwise grow
// with each scan whose guess comes from the last one's pose.
Pose Straightened(Pose pose) {
  for (int round = 0; round < 4; ++round) {
    const Pose inverse = Inverse(pose);
    for (int row = 0; row < 3; ++row) {
      for (int column = 0; column < 3; ++column) {
        pose[4 * row + column] = (pose[4 * row + column] + inverse[4 * column + row]) / 2;
      }
    }
  }
  return pose;
}

// The share of `whole` that `part` has in the direction where that is lowest, from 0 to 1.
template <int kSize>
double LowestShare(const Symmetric<kSize>& part, const Symmetric<kSize>& whole) {
  double share = 0;
  for (int bit = 1; bit <= 16; ++bit) {
    const double higher = share + std::ldexp(1, -bit);
    typename Symmetric<kSize>::Vector any{};
    if (part.Plus(-higher, whole).Solve(any)) share = higher;
  }
  return share;
}

double OverlapOf(Evidence evidence) {
  // A direction that no plane faces has nothing to match.
  for (int axis = 0; evidence.inliers.weight > 0 && axis < 3; ++axis) {
    evidence.matched_normals(axis, axis) += 1e-6;
    evidence.all_normals(axis, axis) += 1e-6;
  }
  return LowestShare(evidence.matched_normals, evidence.all_normals);
}

// From small motions about the pivot, in edges, to those of the points' own frame.
std::array<double, 36> InformationAt(const Pose& pose, const Evidence& evidence,
                                     const Position& pivot, double edge) {
  using grid_steps::Times;
  const Position to_pivot = Times(grid_steps::Minus(pivot, {pose[3], pose[7], pose[11]}), 1 / edge);
  std::array<Motion, 6> motions{};
  for (int k = 0; k < 3; ++k) {
    const Position axis = {pose[k], pose[4 + k], pose[8 + k]};
    const Position swing = grid_steps::Cross(axis, to_pivot), shift = Times(axis, 1 / edge);
    motions[k] = {axis[0], axis[1], axis[2], swing[0], swing[1], swing[2]};
    motions[3 + k] = {0, 0, 0, shift[0], shift[1], shift[2]};
  }
  // Points without any noise still fix a pose only as well as the search settles.
  const double variance = std::max(evidence.squared_errors / std::max(evidence.inliers.weight, 1.0),
                                   kLastTolerance * kLastTolerance);
  std::array<double, 36> information{};
  for (int a = 0; a < 6; ++a) {
    for (int b = 0; b <= a; ++b) {
      information[6 * a + b] = information[6 * b + a] =
          evidence.information.Between(motions[a], motions[b]) / variance;
    }
  }
  return information;
}

std::string ProblemWith(const Registration& found, const Evidence& evidence, bool has_settled,
                        double min_overlap) {
  if (found.inliers < kFewestInliers) {
    return absl::StrCat("no overlap: ", found.inliers, " of the scan's voxels lie on a surface of ",
                        "the grid; give a nearer guess or a larger max_distance, or use voxels ",
                        "that are larger than the gaps between the points");
  }
  if (found.overlap < min_overlap) {
    return absl::StrFormat(
        "too little overlap: of the surfaces that face one way, %.2f lie on the grid's, and "
        "min_overlap is %g; give a nearer guess or a larger max_distance",
        found.overlap, min_overlap);
  }
  if (LowestShare(evidence.agreed_information, evidence.inliers.Travel()) < kLeastFirmness) {
    return "not fixed: the scan can slide or turn on the surfaces that it matches, as on a lone "
           "plane or in a bare corridor; the information matrix shows which way";
  }
  return has_settled ? "" : "not settled: the pose was still moving; register again from it";
}

}  // namespace

PoseSearch::PoseSearch(const Grid& grid, const AnyPoints& points, const RegisterOptions& options)
    : grid_(grid),
      device_(grid.device_),
      cells_(grid.View(), grid.table_.index().probe()),
      points_(points),
      options_(options) {
  options_.guess = Straightened(options.guess);
}

absl::Status PoseSearch::Continue() {
  if (alignment_.size() == 0) HASHERY_RETURN_IF_ERROR(Start());
  // On a GPU, an iteration too many costs less than a wait after each.
  const int iterations = device_.is_cpu() ? 1 : 4;
  for (int i = 0; i < iterations; ++i) QueueIteration();
  HASHERY_ASSIGN_OR_RETURN(const Alignment alignment, device_.Read(alignment_.data()));
  const int most = is_last_stage() ? kMostIterationsInLastStage : kMostIterationsInStage;
  const bool has_settled = alignment.settled_stages > stage_.number;
  if (!has_settled && !alignment.is_lost && queued_in_stage_ < most) return absl::OkStatus();
  if (alignment.is_lost || is_last_stage()) return Finish(alignment);
  StartStage(stage_.number + 1, std::max(stage_.radius / 2, stage_.edge));
  return absl::OkStatus();
}

absl::Status PoseSearch::Start() {
  const Pose& guess = options_.guess;
  HASHERY_ASSIGN_OR_RETURN(
      LocatedPoints located,
      grid_.LocateFor(
          NoFeatures(), points_,
          {grid_.RequestOf({guess, 0, options_.min_range, options_.max_range}, points_.count)}));
  if (located.counts.points_kept > 0) HASHERY_RETURN_IF_ERROR(DescribeScan(located));
  HASHERY_ASSIGN_OR_RETURN(terms_, device_.Allocate<double>(grid_steps::kTermsIn<Evidence> *
                                                            (pairs_.size() + kGroupsOfTerms + 1)));
  HASHERY_ASSIGN_OR_RETURN(alignment_, device_.Allocate<Alignment>(1));
  const Alignment start{kIdentityPose, {guess[3], guess[7], guess[11]}};
  device_.Copy(alignment_.data(), &start, sizeof(start));
  StartStage(0, options_.WidestSearch(grid_.spec_));
  // A few iterations each search this box for each sampled voxel.
  const auto width = static_cast<int64_t>(2 * stage_.radius / stage_.edge) + 1;
  const int64_t cells = 4 * stage_.sample.count * width * width * width;
  if (is_wide_stage() && Marks::AreWorthMaking(device_, cells_.grid(), cells)) {
    HASHERY_ASSIGN_OR_RETURN(marks_,
                             Marks::Make(device_, pairs_.size(),
                                         grid_steps::WantMarksOfPairs{cells_, {}, pairs_.data()}));
  }
  return absl::OkStatus();
}

// The scan's voxels are a grid in scratch memory, which a table would take longer to set up.
absl::Status PoseSearch::DescribeScan(LocatedPoints& located) {
  using grid_steps::Cell;
  const int64_t count = located.counts.points_kept;
  HASHERY_ASSIGN_OR_RETURN(
      const auto index, Index::Create(device_, IndexKind::kLinear, count, {.seed = ProcessSeed()}));
  HASHERY_ASSIGN_OR_RETURN(const auto rows, device_.Allocate<int64_t>(count));
  HASHERY_ASSIGN_OR_RETURN(const auto inserted, device_.Allocate<bool>(count));
  HASHERY_ASSIGN_OR_RETURN(const Claimed claimed,
                           index->Claim(Keys(located.cells.data(), sizeof(Cell)), count, {},
                                        rows.data(), inserted.data()));
  const int64_t size = claimed.added;
  HASHERY_ASSIGN_OR_RETURN(const auto cells, device_.Allocate<Cell>(size));
  HASHERY_ASSIGN_OR_RETURN(const auto voxels, device_.Allocate<grid_steps::Voxel>(size));
  HASHERY_ASSIGN_OR_RETURN(
      pairs_, device_.Allocate<grid_steps::SurfacePair>(std::min(size, kLargestSample)));

  const grid_steps::GridView scan{grid_.geometry(),
                                  {Keys(cells.data(), sizeof(Cell)), nullptr, size, size},
                                  NoFeatures(),
                                  {voxels.data()}};
  device_.Fill(voxels.data(), 0, voxels.bytes());
  ForEach(
      device_, count,
      grid_steps::WriteScanCells{located.cells.data(), rows.data(), inserted.data(), cells.data()});
  ForEachInWarps(
      device_, count,
      grid_steps::AccumulatePoints<grid_steps::OneRequest>{
          scan, points_, located.placements.data(), rows.data(), {located.requests.front()}});
  ForEachTile(
      device_, pairs_.size(), 4,
      grid_steps::DescribeScan{{scan, index->probe()}, {pairs_.size(), size}, pairs_.data()});
  return absl::OkStatus();
}

void PoseSearch::StartStage(int number, double radius) {
  const double edge = cells_.grid().geometry.longest_edge();
  const double reach = radius / cells_.grid().geometry.shortest_edge();
  const int64_t wanted =
      radius <= edge ? kLargestSample : static_cast<int64_t>(2 * kLargestSample / (reach * reach));
  stage_ = {.number = number,
            .radius = radius,
            .edge = edge,
            // Planes pull a scan in from further away, so both methods start with them.
            .is_gaussian = options_.method == RegisterMethod::kGaussian && radius <= 2 * edge,
            .sample = {std::min(std::max(wanted, kSmallestSample), pairs_.size()), pairs_.size()},
            .pairs = pairs_.data(),
            .alignment = alignment_.data()};
  queued_in_stage_ = 0;
}

template <typename Sums>
grid_steps::SumTerms PoseSearch::QueueSums() {
  constexpr int kTerms = grid_steps::kTermsIn<Sums>;
  const grid_steps::SumPairs<Sums> lowest{stage_, terms_.data()};
  const int64_t length = lowest.elements();
  ForEach(device_, length, lowest, /*weight=*/32);
  const int64_t groups = std::min(CeilDiv(length, 32), kGroupsOfTerms);
  double* const middle = terms_.data() + kTerms * length;
  ForEach(device_, kTerms * groups, grid_steps::SumTerms{terms_.data(), length, groups, middle});
  return {middle, groups, 1, middle + kTerms * groups};
}

void PoseSearch::QueueIteration() {
  const double reach = stage_.radius / stage_.edge;
  const double marked = grid_steps::CellMarks::kFarthest * cells_.grid().geometry.shortest_edge();
  if (is_wide_stage() && !marks_.empty() && stage_.radius <= marked) {
    ForEachTile(device_, stage_.sample.count, Tile::kLargest,
                grid_steps::FindPartners<true>{cells_, marks_.view(), stage_});
  } else {
    ForEachTile(device_, stage_.sample.count, is_wide_stage() ? Tile::kLargest : 8,
                grid_steps::FindPartners<false>{cells_, {}, stage_});
  }
  const double tolerance = is_last_stage() ? kLastTolerance : kWiderTolerance * reach;
  ForEachTile(device_, 1, Tile::kLargest,
              grid_steps::TakeStep{stage_, QueueSums<grid_steps::Equations>(), tolerance,
                                   queued_in_stage_++ == 0});
}

absl::Status PoseSearch::Finish(const Alignment& alignment) {
  HASHERY_ASSIGN_OR_RETURN(const auto readback, Readback<Evidence>::Create(device_, 1));
  grid_steps::SumTerms top = QueueSums<Evidence>();
  top.sums = reinterpret_cast<double*>(readback.for_steps());
  ForEach(device_, grid_steps::kTermsIn<Evidence>, top);
  HASHERY_ASSIGN_OR_RETURN(const std::span<const Evidence> read, readback.Wait());
  const Evidence& evidence = read.front();

  const double inliers = evidence.inliers.weight;
  result_ = {.pose = Compose(alignment.motion, options_.guess),
             .inliers = static_cast<int64_t>(inliers),
             .rmse = inliers > 0 ? stage_.edge * std::sqrt(evidence.squared_errors / inliers)
                                 : std::numeric_limits<double>::quiet_NaN(),
             .overlap = OverlapOf(evidence),
             .iterations = alignment.iterations};
  result_.information = InformationAt(result_.pose, evidence, alignment.pivot, stage_.edge);
  result_.problem = ProblemWith(result_, evidence, alignment.settled_stages > stage_.number,
                                options_.min_overlap);
  result_.converged = result_.problem.empty();
  is_done_ = true;
  return absl::OkStatus();
}

absl::StatusOr<Registration> Grid::Register(const AnyPoints& points,
                                            const RegisterOptions& options) const {
  PoseSearch search(*this, points, options);
  while (!search.is_done()) HASHERY_RETURN_IF_ERROR(search.Continue());
  return search.result();
}

}  // namespace hashery
