#include "engine/voxel/voxelize.h"

#include <cmath>
#include <random>

#include "engine/core/hash.h"
#include "tests/engine/support/devices.h"
#include "tests/engine/support/voxelize_reference.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using voxelize_reference::HostVoxels;
using voxelize_reference::Longs;
using voxelize_reference::Reference;
constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;

VoxelizeSettings Cube(int dims, double size, double min, double max) {
  return {std::vector(dims, size), std::vector(dims, min), std::vector(dims, max)};
}

VoxelizeSettings Mmcv(VoxelizeSettings settings) {
  settings.convention = Convention::kMmcv;
  return settings;
}

class VoxelizeTest : public OnEveryDevice {
 protected:
  template <typename Real = float>
  absl::StatusOr<HostVoxels> Run(const std::vector<Real>& points, int64_t columns,
                                 const VoxelizeSettings& settings, Longs splits = {}) {
    const int64_t count = std::ssize(points) / columns;
    if (splits.empty()) splits = {0, count};
    const Buffer<Real> on_device = Upload(points);
    HASHERY_ASSIGN_OR_RETURN(const Voxels voxels,
                             Voxelize(device(), {DTypeOf<Real>(), {count, columns}},
                                      on_device.data(), splits, settings));
    const int64_t made = voxels.total.voxels;
    return HostVoxels{
        Download(voxels.voxel_coords, made * (settings.dims() + settings.batch_index)),
        Download(voxels.point_indices, voxels.total.kept_points),
        Download(voxels.point_row_splits, made + 1),
        Download(voxels.batch_splits, std::ssize(splits)),
        voxels.grid_shape,
        voxels.total.dropped,
        Download(voxels.point_voxels, settings.point_voxels ? count : 0),
        Download(voxels.counts.data(), voxels.counts.size()),
        BytesOf(Download(voxels.dense.data(), voxels.dense.size())),
        BytesOf(Download(voxels.means.data(), voxels.means.size()))};
  }

  template <typename Real>
  void CheckRandomCloud(uint32_t seed, std::optional<int64_t> points_wanted = {}) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
    const int dims = 1 + static_cast<int>(seed % 8);
    const int64_t columns = dims + below(3);
    const int64_t count = points_wanted.value_or(below(seed % 5 == 0 ? 8000 : 600));
    // On eight axes the finest size leaves a label no bits for the point's index.
    VoxelizeSettings settings =
        Cube(dims, std::array{0.05, 0.7, 2.5}[below(3)], -2.3, seed % 3 == 0 ? 1.6 : 2.6);
    if (below(2) == 0) settings.max_points_per_voxel = 1 + below(4);
    if (below(2) == 0) settings.max_voxels = 1 + below(40);
    if (seed / 8 % 2 == 1) settings.convention = Convention::kMmcv;
    settings.dense = settings.max_points_per_voxel && below(2) == 0;
    settings.means = below(2) == 0;
    settings.point_voxels = below(2) == 0;
    settings.batch_index = below(2) == 0;

    std::vector<Real> points(count * columns);
    for (Real& x : points) {
      x = static_cast<Real>(below(101) - 47) * Real{0.05};
      if (below(200) == 0) x = below(2) == 0 ? NAN : -INFINITY;
    }
    Longs splits = {0, count};
    for (int64_t cuts = std::array{0, 0, 1, 4, 90}[below(5)]; cuts > 0; --cuts) {
      splits.push_back(count * below(41) / 40);
    }
    std::ranges::sort(splits);
    ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run(points, columns, settings, splits));
    ASSERT_TRUE(voxels == Reference(points, columns, settings).Run(splits)) << "with seed " << seed;
  }
};

TEST_P(VoxelizeTest, AgreesWithTheReferenceOnRandomClouds) {
  for (uint32_t seed = 0; seed < 48; ++seed) {
    CheckRandomCloud<float>(seed);
    CheckRandomCloud<double>(100 + seed);
  }
}

TEST_P(VoxelizeTest, AgreesWithTheReferenceWhenAGpuDropsPointsBeforeTheSort) {
  if (device().is_cpu()) GTEST_SKIP() << "the CPU does so for a cloud of any size";
  for (const uint32_t seed : {1, 3, 9}) CheckRandomCloud<float>(seed, 600000);
}

TEST_P(VoxelizeTest, AgreesWithTheReferenceWhetherOrNotALabelHasRoomForTheIndex) {
  std::vector<double> points(900);
  for (size_t i = 0; i < points.size(); ++i) points[i] = static_cast<double>(Mix(i / 6) % 7) * 0.2;
  // 55 to 58 bits of label, beside 9 of index.
  for (const double cells : {300000.0, 400000.0, 600000.0}) {
    for (const VoxelizeSettings& settings :
         {Cube(3, 1 / cells, 0, 1), Mmcv(Cube(3, 1 / cells, 0, 1))}) {
      ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run(points, 3, settings));
      EXPECT_TRUE(voxels == Reference(points, 3, settings).Run({0, 300})) << cells;
    }
  }
}

TEST_P(VoxelizeTest, MmcvLeavesOutTheUpperBoundAndDividesByTheSize) {
  ASSERT_OK_AND_ASSIGN(const HostVoxels voxels,
                       Run({2, .5, .5, .5, 1.5, .5}, 3, Mmcv(Cube(3, 1, 0, 2))));
  EXPECT_THAT(voxels.coords, ElementsAre(0, 1, 0));
  EXPECT_THAT(voxels.indices, ElementsAre(1));
  EXPECT_THAT(Run({0.65F, 0.45F, 1.3F}, 1, Mmcv(Cube(1, 0.05, 0, 2)))->coords,
              ElementsAre(12, 9, 25));
  EXPECT_THAT(Run({2.25}, 1, Mmcv(Cube(1, 1, 0, 2.5)))->coords, ElementsAre(2));
  EXPECT_THAT(Run({0.1}, 1, Mmcv(Cube(1, 1, 0, 0.4)))->shape, ElementsAre(0));
}

TEST_P(VoxelizeTest, APointOnTheUpperBoundIsInTheLastCellOfItsOwnItem) {
  ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run({2, .5, .5, .5, 1.5, .5, 2, 2, 2, 0, 0, 0}, 3,
                                                    Cube(3, 1, 0, 2), {0, 3, 4}));
  EXPECT_THAT(voxels.coords, ElementsAre(1, 0, 0, 0, 1, 0, 1, 1, 1, 0, 0, 0));
  EXPECT_THAT(voxels.indices, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(voxels.batch_splits, ElementsAre(0, 3, 4));
}

TEST_P(VoxelizeTest, ARangeThatIsNoMultipleOfTheSizeGetsAPartialCell) {
  ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run({2.25}, 1, Cube(1, 1, 0, 2.5)));
  EXPECT_THAT(voxels.shape, ElementsAre(3));
  EXPECT_THAT(voxels.coords, ElementsAre(2));
}

TEST_P(VoxelizeTest, ARangeOfNoWidthHasOneCell) {
  ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run({4, 5}, 1, Cube(1, 1, 5, 5)));
  EXPECT_THAT(voxels.shape, ElementsAre(1));
  EXPECT_THAT(voxels.indices, ElementsAre(1));
}

TEST_P(VoxelizeTest, NothingToDoGivesNoVoxels) {
  for (const VoxelizeSettings& settings :
       {Cube(1, 1, 0, 2), VoxelizeSettings{{1}}, Mmcv(Cube(1, 1, 0, 2)), Mmcv({{1}})}) {
    for (const std::vector<float>& points : {std::vector<float>{}, {INFINITY}}) {
      ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run(points, 1, settings));
      EXPECT_THAT(voxels.coords, IsEmpty());
      EXPECT_THAT(voxels.point_splits, ElementsAre(0));
      EXPECT_THAT(voxels.batch_splits, ElementsAre(0, 0));
      EXPECT_EQ(voxels.dropped, Dropped{.non_finite_points = std::ssize(points)});
    }
  }
  EXPECT_EQ(Run({9}, 1, Cube(1, 1, 0, 2))->dropped, Dropped{.out_of_range_points = 1});
  EXPECT_THAT(Run({}, 1, Cube(1, 1, 0, 2), {0})->batch_splits, ElementsAre(0));
}

TEST_P(VoxelizeTest, AnEmptyBatchItemKeepsItsPlace) {
  EXPECT_THAT(Run({1, 1}, 1, Cube(1, 1, 0, 2), {0, 1, 1, 2})->batch_splits,
              ElementsAre(0, 1, 1, 2));
}

TEST_P(VoxelizeTest, AHotVoxelKeepsItsLowestIndices) {
  VoxelizeSettings settings = Cube(3, 1, 0, 2);
  settings.max_points_per_voxel = 5;
  EXPECT_THAT(Run(std::vector<float>(300000, .5), 3, settings)->indices,
              ElementsAre(0, 1, 2, 3, 4));
}

TEST_P(VoxelizeTest, RoundsAsOpen3dDoes) {
  EXPECT_THAT(Run({0.65F, 0.45F, 1.3F}, 1, Cube(1, 0.05, 0, 2))->coords, ElementsAre(9, 13, 26));
}

TEST_P(VoxelizeTest, WithoutARangeTheLowerCornerIsAMultipleOfTheSize) {
  ASSERT_OK_AND_ASSIGN(const HostVoxels voxels, Run({-0.5, 0.5, NAN, 2, -1}, 1, {{1}}));
  EXPECT_THAT(voxels.shape, ElementsAre(4));
  EXPECT_THAT(voxels.coords, ElementsAre(0, 1, 3));
  EXPECT_THAT(voxels.indices, ElementsAre(0, 4, 1, 3));
}

TEST_P(VoxelizeTest, WithoutARangeNoFinitePointIsLost) {
  for (int tenths = -40; tenths < 40; ++tenths) {
    const double x = tenths * 0.1;
    const std::vector<double> far = {x, 4e6 + x, x + 0.3, 4e6 + 7 * x};
    EXPECT_EQ(Run(far, 2, {{0.1, 0.1}})->dropped, Dropped{});
    EXPECT_EQ(Run(far, 2, Mmcv({{0.1, 0.1}}))->dropped, Dropped{});
    const auto y = static_cast<float>(x);
    EXPECT_EQ(Run({y, 1e6F + y, y + 0.3F, 1e6F + 7 * y}, 2, {{0.1, 0.1}})->dropped, Dropped{});
  }
}

TEST_P(VoxelizeTest, AHugeRangeWorksOrIsRefusedButNeverWraps) {
  const std::vector<double> corner = {2e6, 2e6, 2e6};
  EXPECT_THAT(Run(corner, 3, Cube(3, 1, 0, 2e6))->coords, ElementsAre(1999999, 1999999, 1999999));
  EXPECT_THAT(Run(corner, 3, Cube(3, 1, 0, 2e6), {0, 0, 1}), FailsWith(kInvalid, "2^63 cells"));
  EXPECT_THAT(Run(corner, 3, Cube(3, 1, 0, 3e9)), FailsWith(kInvalid, "fewer than 2^31"));
  EXPECT_THAT(Run({-3e38F, 3e38F}, 1, {{1}}), FailsWith(kInvalid, "fewer than 2^31"));
}

TEST_P(VoxelizeTest, BadSettingsNameTheirField) {
  const std::vector<float> two = {1, 1, 1, 1, 1, 1};
  EXPECT_THAT(Run(two, 2, Cube(3, 1, 0, 2)), FailsWith(kInvalid, "got 2 values a point"));
  for (const double size : {0.0, -1.0, double{NAN}, 1e-60, 1e60}) {
    EXPECT_THAT(Run(two, 3, Cube(3, size, 0, 2)), FailsWith(kInvalid, "voxel_size"));
  }
  EXPECT_THAT(Run(two, 3, Cube(3, 1, 3, 2)), FailsWith(kInvalid, "range_min"));
  EXPECT_THAT(Run(two, 3, Cube(3, 1, 0, 1e60)), FailsWith(kInvalid, "range_max"));
  EXPECT_THAT(Run(two, 3, {{1, 1, 1}, {0, 0, 0}}), FailsWith(kInvalid, "range_max"));
  EXPECT_THAT(Run(two, 3, {.voxel_size = {1}, .max_voxels = 0}), FailsWith(kInvalid, "max_voxels"));
  for (const Longs& splits : {Longs{0, 2, 1, 2}, Longs{0, 3}, Longs{0, 1}, Longs{1, 2}}) {
    EXPECT_THAT(Run(two, 3, Cube(3, 1, 0, 2), splits), FailsWith(kInvalid, "row_splits"));
  }
}

TEST_P(VoxelizeTest, Float32PointsFurtherApartThanAVoxelAreRefusedIfTheyAreInRange) {
  const std::vector<float> points = {0, 1, 50, 5.4e6};
  const VoxelizeSettings tall{{0.1, 0.1}, {0, 0}, {99, 6e6}};
  for (const VoxelizeSettings& settings : {tall, Mmcv(tall), VoxelizeSettings{{0.1, 0.1}}}) {
    EXPECT_THAT(Run(points, 2, settings), FailsWith(kInvalid, "y reaches 1048576"));
    EXPECT_EQ(Run<double>({0, 1, 50, 5.4e6}, 2, settings)->indices.size(), 2);
  }
  EXPECT_EQ(Run(points, 2, {{0.5, 0.5}})->indices.size(), 2);
  EXPECT_EQ(Run(points, 2, Cube(2, 0.1, 0, 99))->dropped.out_of_range_points, 1);
  EXPECT_EQ(Run(points, 2, {{0.1, 0.1}, {0, 0}, {9, 6e6}})->dropped.out_of_range_points, 1);
  EXPECT_THAT(Run({0, 1}, 2, Cube(2, 0.1, -1e7, 9)), FailsWith(kInvalid, "range's lower corner"));
}

HASHERY_RUN_ON_EVERY_DEVICE(VoxelizeTest);

}  // namespace
}  // namespace hashery
