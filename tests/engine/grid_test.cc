#include "engine/voxel/grid.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "tests/engine/support/on_grid.h"
#include "tests/status_matchers.h"

namespace hashery::grid_tests {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

constexpr absl::StatusCode kRefused = absl::StatusCode::kInvalidArgument;

// A point at the origin for each value.
Reals InOneVoxel(const Reals& values) {
  Reals points;
  for (const double v : values) points.insert(points.end(), {0, 0, 0, v, v, v, v});
  return points;
}

class GridTest : public OnGrid {
 protected:
  struct Packed {
    GridSpec spec;
    std::vector<Cell> cells;
    std::vector<uint64_t> states;
  };

  Packed Pack() {
    const auto states = Upload(std::vector<uint64_t>(table().size() * spec().state_words()));
    const GridVoxels voxels = Read(table().size(), [&](VoxelOutput out) {
      const int64_t count = grid().List({}, 0, kMaxRows, out.capacity, out).value();
      out.states = states.data();
      grid().Read(count, out);
      return count;
    });
    return {spec(), voxels.coords, Download(states.data(), states.size())};
  }

  absl::StatusOr<MergedVoxels> Merge(const Packed& other, const std::optional<Pose>& pose = {}) {
    const auto cells = Upload(other.cells);
    const auto states = Upload(other.states);
    HASHERY_ASSIGN_OR_RETURN(
        LocatedVoxels located,
        grid().LocateVoxels(other.spec, cells.data(), states.data(), cells.size(), pose));
    HASHERY_RETURN_IF_ERROR(grid().Add(located));
    return located.counts;
  }
};

TEST_P(GridTest, AgreesWithAMapAndGivesTheSameBitsHoweverThePointsAreSplit) {
  const Reals points = RandomPoints(1, 3000, 3);
  const GridSpec spec = WithEveryRule(IndexKind::kLinear);
  std::vector<Cell> order;
  std::map<Cell, std::vector<const double*>> members;
  for (const double* p = points.data(); p < &points.back(); p += kColumns) {
    Cell cell;
    for (int axis = 0; axis < 3; ++axis) {
      cell[axis] = std::floor((p[axis] - spec.origin[axis]) / spec.voxel_size[axis]);
    }
    if (!members.contains(cell)) order.push_back(cell);
    members[cell].push_back(p);
  }
  Create(spec);
  ASSERT_OK(Insert(points, kColumns));
  const GridVoxels whole = Scan();
  ASSERT_EQ(whole.coords, order);
  for (size_t row = 0; row < order.size(); ++row) {
    const auto& own = members[order[row]];
    const auto count = static_cast<double>(own.size());
    Position centroid{};
    Reals features = {0, INFINITY, -INFINITY, own.back()[3]};
    for (const double* p : own) {
      for (int axis = 0; axis < 3; ++axis) centroid[axis] += (p[axis] - own[0][axis]) / count;
      features = {features[0] + p[3], std::min(features[1], p[3]), std::max(features[2], p[3]),
                  p[3]};
    }
    for (int axis = 0; axis < 3; ++axis) centroid[axis] += own[0][axis];
    features[0] /= count;
    ASSERT_EQ(whole.counts[row], count);
    ASSERT_THAT(whole.centroids[row], Pointwise(DoubleNear(1e-9), centroid));
    for (int a = 0; a < 3; ++a) {
      Position products{};
      for (const double* p : own) {
        for (int b = 0; b < 3; ++b)
          products[b] += (p[a] - centroid[a]) * (p[b] - centroid[b]) / count;
      }
      ASSERT_THAT(whole.covariances[row][a], Pointwise(DoubleNear(1e-9), products));
    }
    for (int i = 0; i < 4; ++i) ASSERT_EQ(whole.features[i * order.size() + row], features[i]) << i;
  }

  for (const IndexKind index : kIndexes) {
    Create(WithEveryRule(index));
    for (size_t at = 0, length = kColumns; at < points.size(); at += length, length *= 3) {
      const auto end = points.begin() + std::min(at + length, points.size());
      ASSERT_OK(Insert({points.begin() + at, end}, kColumns));
    }
    EXPECT_TRUE(Scan().Bits() == whole.Bits()) << Name(index);
  }
}

TEST_P(GridTest, AMeanOfManyPointsInOneVoxelIsTheirSumInOrder) {
  std::mt19937 random(5);
  for (const int count : {63, 64, 513, 3000}) {
    Create(WithEveryRule(IndexKind::kLinear));
    Reals values(count);
    for (double& value : values)
      value = std::ldexp(random() - 2e9, static_cast<int>(random() % 40));
    values[count / 2] = NAN;
    double sum = 0;
    for (const double value : values) sum += std::isnan(value) ? 0 : value;
    ASSERT_OK(Insert(InOneVoxel(values), kColumns));
    EXPECT_EQ(Scan().features[0], sum / (count - 1)) << count;
  }
}

TEST_P(GridTest, ANormalNeedsPointsThatSpanAPlane) {
  Create({.voxel_size = {1, 2, 4}, .covariance = true});
  ASSERT_OK(Insert({0.1, 0.1, 0.1,                                // One point.
                    1.1, 0.1, 0.1, 1.2, 0.3, 0.4, 1.4, 0.7, 1.0,  // A line.
                    2.1, 0.1, 1.0, 2.9, 0.1, 0.4, 2.1, 1.9, 1.0, 2.9, 1.0, 0.4}));
  const GridVoxels voxels = Find({0, 0, 0, 1, 0, 0, 2, 0, 0, 3, 0, 0}, 3);
  EXPECT_THAT(voxels.covariances[0], testing::Each(Position{}));
  EXPECT_THAT(voxels.normals[2], Pointwise(DoubleNear(1e-7), Position{0.6, 0, 0.8}));
  for (const int i : {0, 1, 3})
    EXPECT_THAT(voxels.normals[i], testing::Each(testing::IsNan())) << i;
  EXPECT_TRUE(std::isnan(voxels.covariances[3][1][1]));
}

TEST_P(GridTest, AVoteGivesTheCommonestClassAndRefusesAnyOtherValue) {
  Create({.voxel_size = {1, 1, 1},
          .features = {{"a", FeatureRule::kVote, 7}, {"b", FeatureRule::kVote, 2}}});
  const auto winners_after = [&](double a, double b) {
    EXPECT_EQ(Insert({0, 0, 0, a, b}, 5).status(), absl::OkStatus());
    return Scan().features;
  };
  EXPECT_THAT(winners_after(6, NAN), ElementsAre(6, testing::IsNan()));
  EXPECT_THAT(winners_after(2, 1), ElementsAre(2, 1));
  EXPECT_THAT(winners_after(6, 0), ElementsAre(6, 0));
  for (const double label : {7.0, -1.0, 0.5, 1e300}) {
    EXPECT_THAT(Insert({0, 0, 0, 1, 1, 0, 0, 0, label, 1}, 5),
                FailsWith(kRefused, R"(point 1: its "a" is not a whole number from 0 to 6)"));
  }
  EXPECT_THAT(Scan().counts, ElementsAre(3));
  // Two votes for class 6 double until their tally is full, where it stays.
  for (int doubling = 0; doubling < 31; ++doubling) ASSERT_OK(Merge(Pack()));
  EXPECT_THAT(winners_after(6, 1), ElementsAre(6, 1));
}

TEST_P(GridTest, AMergeGivesWhatInsertingBothGridsPointsWould) {
  // Whole numbers, whose sums do not round.
  Reals first = RandomPoints(6, 900, 1), second = RandomPoints(7, 900, 1);
  GridSpec spec = WithEveryRule(IndexKind::kLinear);
  spec.features[1] = {"vote", FeatureRule::kVote, 3};
  for (Reals* points : {&first, &second}) {
    for (size_t i = 0; i < points->size(); ++i) {
      if (i % kColumns >= 3)
        (*points)[i] = i % 11 == 0 ? NAN : std::fmod(std::abs(std::round((*points)[i])), 3);
    }
  }
  for (const double time : {-1.0, 0.0, 1.0}) {
    Create(spec);
    ASSERT_OK(Insert(second, kColumns, {.time = time}));
    const Packed other = Pack();
    const std::string alone = Scan().Bits();
    Create(spec);
    EXPECT_EQ(*Merge(other), (MergedVoxels{std::ssize(other.cells), std::ssize(other.cells)}));
    EXPECT_TRUE(Scan().Bits() == alone);

    Create(spec);
    ASSERT_OK(Insert(first, kColumns));
    ASSERT_OK(Insert(second, kColumns, {.time = time}));
    const std::vector<uint64_t> inserted = Pack().states;
    Create(spec);
    ASSERT_OK(Insert(first, kColumns));
    ASSERT_OK(Merge(other));
    EXPECT_TRUE(Pack().states == inserted) << time;
  }
}

TEST_P(GridTest, AMergeWithAPoseMovesEachVoxelWholeAndTurnsItsCovariance) {
  Create({.voxel_size = {4, 4, 4}, .covariance = true});
  const Reals points = {0.5, 0.5, 1, 3.5, 2.5, 1, 2, 1.5, 3};
  ASSERT_OK(Insert(points));
  for (int doubling = 0; doubling < 34; ++doubling) ASSERT_OK(Merge(Pack()));
  const GridVoxels before = Scan();
  const Packed other = Pack();
  // The sum of x times y is negative in the new cell, which the points reach beyond.
  const Pose quarter_turn = {0, -1, 0, 101.6, 1, 0, 0, 0.1, 0, 0, 1, 0};
  Create({.voxel_size = {1, 1, 1}, .covariance = true});
  ASSERT_OK(Merge(other, quarter_turn));
  ASSERT_OK(Insert({100.1, 2.1, 5.0 / 3}));
  const GridVoxels after = Scan();
  EXPECT_THAT(after.counts, ElementsAre(before.counts[0] + 1));
  EXPECT_THAT(after.centroids[0], Pointwise(DoubleNear(1e-8), Position{100.1, 2.1, 5.0 / 3}));
  EXPECT_THAT(after.covariances[0][0], Pointwise(DoubleNear(1e-7), Position{2.0 / 3, -1, 0}));
  EXPECT_THAT(after.covariances[0][1], Pointwise(DoubleNear(1e-7), Position{-1, 1.5, 0}));

  EXPECT_THAT(Merge(other, Pose{1, 0, 0, 3e9, 0, 1, 0, 0, 0, 0, 1, 0}),
              FailsWith(kRefused, "voxel 0 is past the limit"));
  for (const int word : {0, 4, 5}) {
    Packed damaged = other;
    damaged.states[word] = ~uint64_t{0};
    EXPECT_THAT(Merge(damaged, quarter_turn), FailsWith(kRefused, "could not come from points"));
  }
  EXPECT_TRUE(Scan().Bits() == after.Bits());
}

TEST_P(GridTest, TheNegativeSideRoundsDown) {
  Create({{1, 1, 1}});
  ASSERT_OK(Insert({-0.5, 0, 0, 0.5, 0, 0, -1, 0, 0, -1e-300, 0, -0.0}));
  const GridVoxels voxels = Scan();
  EXPECT_THAT(voxels.coords, ElementsAre(Cell{-1, 0, 0}, Cell{0, 0, 0}));
  EXPECT_THAT(voxels.counts, ElementsAre(3, 1));
  EXPECT_NEAR(voxels.centroids[0][0], -0.5, 1e-9);
  EXPECT_THAT(Find({-0.1, 0, 0, 5, 0, 0, NAN, 0, 0, 0x1p32, 0, 0}, 3).rows,
              ElementsAre(0, -1, -1, -1));
}

TEST_P(GridTest, RangeIsMeasuredBeforeThePoseAndTheHighestTimeStays) {
  Create({{1, 1, 1}});
  const Pose quarter_turn = {0, -1, 0, 100, 1, 0, 0, 0, 0, 0, 1, 0};
  const Reals points = {0.5, 0, 0, 2.5, 0.5, 0, 9, 0, 0, INFINITY, 0, 0};
  EXPECT_EQ(*Insert(points, 3, {quarter_turn, -7, 1, 5}), (InsertedPoints{1, 1, 1, 2}));
  EXPECT_EQ(Insert(points, 3, {quarter_turn, -9, 1, 9})->new_voxels, 1);
  EXPECT_THAT(Scan().coords, ElementsAre(Cell{99, 2, 0}, Cell{100, 9, 0}));
  EXPECT_THAT(Scan().times, ElementsAre(-7, -9));
  EXPECT_THAT(Scan({.older_than = -7}).rows, ElementsAre(1));
  EXPECT_THAT(Scan({.min_count = 2}).rows, ElementsAre(0));
  EXPECT_THAT(Scan({.outside = Box{{0, 0, 0}, {99.5, 2.5, 0}}}).rows, ElementsAre(1));
}

TEST_P(GridTest, AValueThatIsNotFiniteIsLeftOutAndCountedWhileItsPointGoesIn) {
  Create(WithEveryRule(IndexKind::kLinear));
  EXPECT_EQ(Insert(InOneVoxel({-NAN, INFINITY}), kColumns)->non_finite_values, 8);
  EXPECT_EQ(BytesOf(Scan().features), BytesOf(Reals(4, NAN)));
  Reals values(40, 2);
  values[3] = 39;
  values[7] = -INFINITY;
  values[38] = values[39] = NAN;
  EXPECT_EQ(Insert(InOneVoxel(values), kColumns)->non_finite_values, 12);
  EXPECT_THAT(Scan().features, ElementsAre(3, 2, 39, 2));
  EXPECT_THAT(Scan().counts, ElementsAre(42));
  EXPECT_EQ(Insert(InOneVoxel({NAN}), kColumns, {.min_range = 1})->non_finite_values, 0);
}

TEST_P(GridTest, TheLatestValueIsTheOneWithTheHighestTime) {
  Create(WithEveryRule(IndexKind::kLinear));
  const auto latest_after = [&](double value, double time) {
    EXPECT_EQ(Insert(InOneVoxel({value}), kColumns, {.time = time}).status(), absl::OkStatus());
    return Scan().features.back();
  };
  EXPECT_TRUE(std::isnan(latest_after(NAN, 900)));
  EXPECT_EQ(latest_after(5, -50), 5);
  EXPECT_EQ(latest_after(7, 200), 7);
  EXPECT_EQ(latest_after(3, 100), 7);
  EXPECT_EQ(latest_after(NAN, 300), 7);
  EXPECT_EQ(latest_after(8, 200), 8);
  EXPECT_THAT(Scan().times, ElementsAre(900));
}

TEST_P(GridTest, Float32PointsFurtherApartThanAVoxelAreRefusedIfTheyWouldBeKept) {
  Create({{0.1, 0.1, 8}});
  const auto locate = [&](std::array<float, 3> point, const InsertPointsOptions& options = {}) {
    const auto data = Upload(std::vector{std::array<float, 3>{}, point});
    return grid().Locate({data.data(), false, 2, 3}, options).status();
  };
  EXPECT_THAT(locate({0, -0x1p20, 0}), FailsWith(kRefused, "y reaches 1048576"));
  ASSERT_OK(locate({0, 0x1p20 - 1, 5.4e6}));
  ASSERT_OK(locate({0, 5.4e6, 0}, {.max_range = 100}));
  ASSERT_OK(locate({1, 2, 3}, {Pose{1, 0, 0, 5e5, 0, 1, 0, 5.4e6, 0, 0, 1, 0}}));
  const Pose swaps_y_and_z = {1, 0, 0, 0, 0, 0, -1, 0, 0, 1, 0, 0};
  ASSERT_OK(locate({0, 5.4e6, 0}, {swaps_y_and_z}));
  EXPECT_THAT(locate({0, 0, 5.4e6}, {swaps_y_and_z}), FailsWith(kRefused, "z reaches"));
  ASSERT_OK(locate({0, 5.4e6, 0}, {Pose{1e-3, 0, 0, 0, 0, 1e-3, 0, 0, 0, 0, 1e-3, 0}}));
}

TEST_P(GridTest, ACoarseQueryIsRefusedOnlyIfTheGridHasVoxelsThatFarOut) {
  Create({{0.1, 0.1, 0.1}});
  const auto check = [&](const std::vector<float>& points) -> absl::Status {
    const auto data = Upload(points);
    HASHERY_ASSIGN_OR_RETURN(const auto flags,
                             grid().FlagCoarseQueries({data.data(), false, 1, 3}));
    HASHERY_RETURN_IF_ERROR(device().Wait());
    return grid().CheckCoarseQueries(flags);
  };
  ASSERT_OK(Insert({0, 0, 0}));
  ASSERT_OK(check({0, 5.4e6, 0}));
  ASSERT_OK(Insert({0, 5.4e6, 0}));
  EXPECT_THAT(check({0, 5.4e6, 0}), FailsWith(kRefused, "y reaches 1048576"));
  ASSERT_OK(check({5.4e6, 0, 0}));
  ASSERT_OK(check({NAN, INFINITY, 0}));
}

TEST_P(GridTest, ACentroidStaysExactPastFourBillionPoints) {
  Create({{1, 1, 1}});
  ASSERT_OK(Insert({0.75, 0.5, 0.25}));
  constexpr uint64_t kMany = uint64_t{1} << 33;
  const std::vector<grid_steps::Voxel> nearly_wrapped = {
      {kMany - 1, {{(kMany - 1) * (3ULL << 30), (kMany - 1) << 31, (kMany - 1) << 30}, 1}}};
  device().Copy(table().rows().column(0), nearly_wrapped.data(), sizeof(grid_steps::Voxel));
  ASSERT_OK(Insert({0.75, 0.5, 0.25}));
  EXPECT_THAT(Scan().centroids, ElementsAre(Position{0.75, 0.5, 0.25}));
}

TEST_P(GridTest, AnInsertThatFailsAddsNothing) {
  GridSpec spec = WithEveryRule(IndexKind::kLinear);
  spec.max_voxels = 150;
  Create(spec);
  ASSERT_OK(Insert(RandomPoints(4, 20, 3), kColumns));
  const std::string before = Scan().Bits();
  Reals points = RandomPoints(4, 200, 3);
  points[9 * kColumns] = 3e9;
  EXPECT_THAT(Insert(points, kColumns), FailsWith(absl::StatusCode::kInvalidArgument, "an origin"));
  EXPECT_THAT(Insert(RandomPoints(4, 2000, 3), kColumns),
              FailsWith(absl::StatusCode::kResourceExhausted, "max_voxels is 150"));
  int allowed = 0;
  for (; !Insert(RandomPoints(4, 200, 3), kColumns, {},
                 [left = allowed]() mutable { return left-- <= 0; })
              .ok();
       ++allowed) {
    ASSERT_TRUE(Scan().Bits() == before) << "after allocation " << allowed;
  }
  EXPECT_GT(allowed, 4);
}

HASHERY_RUN_ON_EVERY_DEVICE(GridTest);

}  // namespace
}  // namespace hashery::grid_tests
