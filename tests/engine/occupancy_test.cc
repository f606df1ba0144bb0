// Holds occupancy maps to the real OctoMap, which is linked in.

#include <octomap/OcTree.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <set>

#include "engine/occupancy/occupancy_map.h"
#include "engine/session/recorder.h"
#include "tests/engine/support/devices.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using MapCell = OccupancyMap::Cell;
// Each known cell's log-odds.
using KnownCells = std::map<MapCell, float>;
using Positions = std::vector<Position>;

constexpr absl::StatusCode kBadInput = absl::StatusCode::kInvalidArgument;
constexpr int kOctomapZero = 1 << 15;

octomap::point3d InOctomap(const Position& p, const std::optional<Pose>& pose = std::nullopt) {
  octomap::point3d placed;
  for (size_t axis = 0; axis < 3; ++axis) {
    const double* row = pose ? &(*pose)[4 * axis] : nullptr;
    placed(axis) =
        static_cast<float>(pose ? row[0] * p[0] + row[1] * p[1] + row[2] * p[2] + row[3] : p[axis]);
  }
  return placed;
}

MapCell CellOfKey(const octomap::OcTreeKey& key) {
  return {key[0] - kOctomapZero, key[1] - kOctomapZero, key[2] - kOctomapZero};
}

// Points around the sensor. With `step`, on a lattice, where rays run along borders and through
// corners.
Positions PointsAround(std::mt19937& random, int count, double reach, double step = 0) {
  Positions points(count);
  for (Position& point : points) {
    for (double& x : point) {
      x = reach * (static_cast<double>(random()) / 0x1p31 - 1);
      if (step > 0) x = random() % 4 == 0 ? 0 : std::round(x / step) * step;
    }
  }
  return points;
}

Pose Turned(double yaw, const Position& at) {
  const double c = std::cos(yaw);
  const double s = std::sin(yaw);
  return {c, -s, 0, at[0], s, c, 0, at[1], 0, 0, 1, at[2]};
}

class OccupancyTest : public OnEveryDevice {
 protected:
  void TearDown() override {
    table_.reset();
    OnEveryDevice::TearDown();
  }

  void Create(const OccupancySpec& spec) {
    spec_ = spec;
    table_ = Table::Create(device(), spec.ToTable(), table_options()).value();
    octree_ = std::make_unique<octomap::OcTree>(spec.voxel_size);
    // Its own defaults stay, so that the tests check ours too.
    if (spec.HasSchemaOf({spec.voxel_size})) return;
    octree_->setProbHit(spec.hit);
    octree_->setProbMiss(spec.miss);
    octree_->setClampingThresMin(spec.clamp[0]);
    octree_->setClampingThresMax(spec.clamp[1]);
  }

  OccupancyMap map() { return {device(), spec_, *table_}; }
  Table& table() { return *table_; }
  octomap::OcTree& octree() { return *octree_; }

  absl::StatusOr<InsertedScan> Insert(const Positions& points,
                                      const InsertScanOptions& options = {},
                                      const std::function<bool()>& should_fail = nullptr) {
    const Buffer<Position> data = Upload(points);
    device().budget().InjectFaults(should_fail);
    absl::StatusOr<MarkedScan> scan =
        map().Mark({data.data(), true, std::ssize(points), 3}, options);
    const absl::Status updated = scan.ok() ? map().Update(*scan) : scan.status();
    device().budget().InjectFaults(nullptr);
    HASHERY_RETURN_IF_ERROR(device().Wait());
    HASHERY_RETURN_IF_ERROR(updated);
    return scan->counts();
  }

  void InsertInBoth(const Positions& points, const InsertScanOptions& options) {
    ASSERT_OK(Insert(points, options));
    octomap::Pointcloud cloud;
    for (const Position& point : points) cloud.push_back(InOctomap(point, options.pose));
    octree().insertPointCloud(cloud, InOctomap(options.origin, options.pose),
                              options.max_range.value_or(-1));
  }

  // In the order of a scan, read `most` at a time.
  std::vector<std::pair<MapCell, float>> Listed(const CellFilter& filter = {},
                                                int64_t most = 1 << 20) {
    const auto positions = device().Allocate<int64_t>(most).value();
    const auto coords = device().Allocate<MapCell>(most).value();
    const auto log_odds = device().Allocate<float>(most).value();
    std::vector<std::pair<MapCell, float>> cells;
    for (int64_t next = 0;;) {
      const int64_t count = map().List(filter, next, INT64_MAX, most, positions.data()).value();
      map().Read(positions.data(), count, coords.data(), log_odds.data());
      const std::vector<float> values = Download(log_odds.data(), count);
      for (size_t i = 0; const MapCell& cell : Download(coords.data(), count)) {
        cells.emplace_back(cell, values[i++]);
      }
      if (count < most) return cells;
      next = Download(positions.data() + count - 1, 1)[0] + 1;
    }
  }

  KnownCells Known(const CellFilter& filter = {}, int64_t most = 1 << 20) {
    const auto listed = Listed(filter, most);
    KnownCells cells(listed.begin(), listed.end());
    EXPECT_EQ(cells.size(), listed.size());
    return cells;
  }

  KnownCells KnownToOctomap() {
    octree().expand();
    KnownCells cells;
    for (auto leaf = octree().begin_leafs(); leaf != octree().end_leafs(); ++leaf) {
      cells[CellOfKey(leaf.getKey())] = leaf->getLogOdds();
    }
    return cells;
  }

  std::vector<float> Find(const Positions& points) {
    const int64_t count = std::ssize(points);
    const auto data = Upload(points);
    const auto coords = Upload(std::vector<MapCell>(count));
    const auto log_odds = Upload(std::vector<float>(count));
    const auto flags =
        map().Find(nullptr, {data.data(), true, count, 3}, coords.data(), log_odds.data());
    return Download(log_odds.data(), count);
  }

 private:
  OccupancySpec spec_;
  std::unique_ptr<Table> table_;
  std::unique_ptr<octomap::OcTree> octree_;
};

TEST_P(OccupancyTest, ScansGiveOctomapsCellsAndLogOdds) {
  const std::array<OccupancySpec, 3> specs = {
      OccupancySpec{0.2}, OccupancySpec{.voxel_size = 0.25, .index = IndexKind::kCuckoo},
      OccupancySpec{0.13, 0.9, 0.25, {0.2, 0.95}, IndexKind::kSlab}};
  for (std::mt19937 random(1); const OccupancySpec& spec : specs) {
    Create(spec);
    const Positions again = PointsAround(random, 60, 3);
    for (int scan = 0; scan < 12; ++scan) {
      InsertScanOptions options;
      if (scan % 3 == 1) options.pose = Turned(scan, PointsAround(random, 1, 2)[0]);
      if (scan % 3 == 2) options.origin = PointsAround(random, 1, 1, spec.voxel_size / 2)[0];
      if (scan % 2 == 1) options.max_range = 2.5;
      InsertInBoth(PointsAround(random, 200, 3, scan % 3 == 1 ? 0 : spec.voxel_size / 2), options);
      // Often enough to reach both clamps.
      InsertInBoth(again, {});
    }
    // Near the end of OctoMap's world, where float32 is coarse.
    InsertInBoth(PointsAround(random, 200, 3), {Turned(1, {32000 * spec.voxel_size, -900, 0})});
    EXPECT_TRUE(Known() == KnownToOctomap()) << spec.SchemaToString();
  }
}

TEST_P(OccupancyTest, KittiScansGiveOctomapsCellsAndLogOdds) {
  const char* samples = std::getenv("HASHERY_SAMPLE_DIR");
  if (samples == nullptr) GTEST_SKIP() << "HASHERY_SAMPLE_DIR is not set";
  // OctoMap takes seconds for a whole scan in these builds, so only a GPU gets all the points.
  const size_t thinning = device().is_cuda() ? 1 : 200;
  Create({0.2});
  std::ifstream poses(absl::StrCat(samples, "/kitti/poses_velodyne.txt"));
  for (int scan = 0; scan < 2; ++scan) {
    Pose pose;
    for (double& number : pose) poses >> number;
    std::ifstream file(absl::StrCat(samples, "/kitti/kitti00_00000", scan, ".bin"));
    Positions points;
    std::array<float, 4> point{};
    for (size_t i = 0; file.read(reinterpret_cast<char*>(point.data()), sizeof(point)); ++i) {
      if (i % thinning == 0) points.push_back({point[0], point[1], point[2]});
    }
    ASSERT_GT(points.size(), 600);
    InsertInBoth(points, {.pose = pose, .max_range = 50});
  }
  EXPECT_TRUE(Known() == KnownToOctomap());
}

TEST_P(OccupancyTest, InsertCountsWhatBecameOfThePoints) {
  Create({1});
  const Positions points = {{3.5, 0.5, 0.5}, {3.6, 0.5, 0.5}, {1.5, 0.5, 0.5}, {0.5, 9, 0.5},
                            {NAN, 0, 0},     {0.6, 0.5, 0.5}, {0.5, 0.5, 3e38}};
  EXPECT_EQ(Insert(points, {.origin = {0.5, 0.5, 0.5}, .min_range = 0.5, .max_range = 4}).value(),
            (InsertedScan{.rays = 5,
                          .cut_rays = 2,
                          .non_finite_points = 1,
                          .near_points = 1,
                          .hit_cells = 2,
                          .missed_cells = 5}));
  EXPECT_EQ(Insert({}).value(), InsertedScan());
}

TEST_P(OccupancyTest, RaysTooShortForFloat32End) {
  Create({0.2});
  ASSERT_OK(Insert({{-1e-30, -1e-30, -1e-30}, {-1e-22, -1e-22, 0}}));
  EXPECT_LE(Known().size(), 5);
}

TEST_P(OccupancyTest, MapFarFromTheOriginEqualsOneNearIt) {
  // Sixty-fourths are exact in float32, and so round alike in both places.
  std::mt19937 random(2);
  const Positions points = PointsAround(random, 300, 4, 1.0 / 64);
  const auto cells_from = [&](const MapCell& corner) {
    Create({0.25});
    const Position at = {corner[0] * 0.25 + 0.125, corner[1] * 0.25 + 0.125, 0.125};
    EXPECT_TRUE(Insert(points, {Turned(0, at)}).ok());
    EXPECT_TRUE(
        IsOccupied(Find({{at[0] + points[0][0], at[1] + points[0][1], at[2] + points[0][2]}})[0]));
    KnownCells moved;
    for (const auto& [cell, value] : Known()) {
      moved[{cell[0] - corner[0], cell[1] - corner[1], cell[2]}] = value;
    }
    return moved;
  };
  EXPECT_TRUE(cells_from({}) == cells_from({2'000'003, -21'600'001, 0}));
}

TEST_P(OccupancyTest, InsertedPointIsFoundOccupiedEvenOnABorder) {
  Create({0.1});
  // 0.7 is in cell 7 as a float64, and in cell 6 as a float32.
  ASSERT_OK(Insert({{0.7, 0, 0}}));
  const std::vector<float> found = Find({{0.7, 0, 0}, {0.3, 0, 0}, {0, 0.7, 0}, {NAN, 0, 0}});
  EXPECT_TRUE(IsOccupied(found[0]) && IsFree(found[1]));
  EXPECT_TRUE(std::isnan(found[2]) && std::isnan(found[3]));
}

TEST_P(OccupancyTest, RaysPastALimitAreRefusedAndChangeNothing) {
  Create({0.2});
  for (const double stray : {2e4, 1e12, 1e30, 1e300}) {
    EXPECT_THAT(Insert({{1, 2, 3}, {stray, 0, 0}}), FailsWith(kBadInput, "point 1 would cross"));
    EXPECT_THAT(Insert({{stray, 0, 0}}), FailsWith(kBadInput, "max_range"));
  }
  EXPECT_THAT(Insert(Positions(20000, {12000, 0, 0})), FailsWith(kBadInput, "shorter max_range"));
  EXPECT_THAT(Insert({{1, 0, 0}}, {Turned(0, {1e9, 0, 0})}), FailsWith(kBadInput, "2^30 cells"));
  EXPECT_EQ(table().size(), 0);
  EXPECT_EQ(Insert({{1e12, 0, 0}}, {.max_range = 1.9})->missed_cells, 9);
}

TEST_P(OccupancyTest, ScanWithMoreBlocksThanExpectedIsWholeAndGetsRowsInOneOrder) {
  Create({1});
  const int cells = 40000;
  EXPECT_EQ(Insert({{cells + 0.5, 0, 0}, {0, cells + 0.5, 0}})->missed_cells, 2 * cells - 1);
  const auto blocks =
      Download(reinterpret_cast<const MapCell*>(table().rows().keys()), table().size());
  EXPECT_EQ(blocks.size(), 2 * cells / 8 + 1);
  EXPECT_TRUE(std::ranges::is_sorted(blocks, {}, [](MapCell b) { return std::pair(b[1], b[0]); }));
}

TEST_P(OccupancyTest, InsertThatRunsOutOfMemoryChangesNothing) {
  Create({0.2});
  std::mt19937 random(3);
  InsertInBoth(PointsAround(random, 20, 1), {});
  const Positions points = PointsAround(random, 50, 9);
  const KnownCells before = Known();
  int allowed = 0;
  while (!Insert(points, {}, [left = allowed]() mutable { return left-- <= 0; }).ok()) {
    ASSERT_EQ(Known({}, 1024), before) << allowed;
    ++allowed;
  }
  EXPECT_GT(allowed, 5);
}

TEST_P(OccupancyTest, RayCastsMeetTheCellsThatOctomapsDo) {
  Create({0.25});
  std::mt19937 random(4);
  InsertInBoth(PointsAround(random, 1500, 3), {});
  const int64_t count = 500;
  const Positions origins = PointsAround(random, count, 4, 1.0 / 64);
  Positions directions = PointsAround(random, count, 2);
  directions[0] = {0, 0, -1};
  const auto on_device = std::pair(Upload(directions), Upload(origins));
  const auto found = device().Allocate<bool>(count).value();
  const auto coords = device().Allocate<MapCell>(count).value();
  const auto distances = device().Allocate<double>(count).value();
  const auto cast = [&](double max_range) {
    const auto flags = map().Cast({{on_device.first.data(), true, count, 3},
                                   {on_device.second.data(), true, count, 3},
                                   {},
                                   max_range},
                                  {found.data(), coords.data(), distances.data()});
    return Download(distances.data(), count);
  };
  const std::vector<double> near = cast(1.5);
  const std::vector<double> all = cast(15);
  const std::vector<MapCell> cells = Download(coords.data(), count);
  int hits = 0;
  for (int64_t i = 0; i < count; ++i) {
    octomap::point3d end;
    const bool is_hit = octree().castRay(InOctomap(origins[i]), InOctomap(directions[i]), end,
                                         /*ignoreUnknownCells=*/true, 15);
    ASSERT_EQ(is_hit, !std::isnan(all[i])) << i;
    EXPECT_EQ(all[i] <= 1.5, near[i] == all[i]) << i;
    if (!is_hit) continue;
    ++hits;
    EXPECT_EQ(cells[i], CellOfKey(octree().coordToKey(end))) << i;
    // The ray has then reached the cell's surface.
    double farthest = 0;
    for (size_t axis = 0; axis < 3; ++axis) {
      const double along = directions[i][axis] / grid_steps::Distance(directions[i], {});
      farthest = std::max(farthest, std::abs(origins[i][axis] + all[i] * along - end(axis)));
    }
    EXPECT_NEAR(all[i] > 0 ? farthest : std::max(farthest, 0.125), 0.125, 1e-5) << i;
  }
  EXPECT_GT(hits, 100);
}

TEST_P(OccupancyTest, FiltersListAndEraseExactlyTheirCells) {
  Create({0.5});
  std::mt19937 random(5);
  const Box box{{-4.25, -INFINITY, -0.25}, {0.75, 3, 9}};
  const Sphere sphere{{1, 2, 0}, 5.2};
  const auto holds = [](const std::optional<Region>& region, const MapCell& cell) {
    return grid_steps::RegionTest::Of(region).Holds(occupancy_steps::Lattice(0.5).Center(cell));
  };
  for (const CellFilter& filter :
       {CellFilter{box}, CellFilter{.outside = sphere}, CellFilter{sphere, box, CellState::kFree},
        CellFilter{.state = CellState::kOccupied}, CellFilter{Sphere{{}, INFINITY}}}) {
    ASSERT_OK(Insert(PointsAround(random, 300, 9)));
    KnownCells passing;
    KnownCells others;
    for (const auto& [cell, value] : Known()) {
      const bool passes =
          (!filter.inside || holds(filter.inside, cell)) &&
          (!filter.outside || !holds(filter.outside, cell)) &&
          filter.state != (IsOccupied(value) ? CellState::kFree : CellState::kOccupied);
      (passes ? passing : others)[cell] = value;
    }
    EXPECT_TRUE(Known(filter, 333) == passing);
    ASSERT_OK_AND_ASSIGN(const CellLosses losses, map().FindLosses(filter));
    ASSERT_OK(map().Erase(losses));
    EXPECT_EQ(losses.cells, passing.size());
    EXPECT_TRUE(Known() == others);
    std::set<MapCell> blocks;
    for (const auto& [cell, value] : others) blocks.insert(occupancy_steps::BlockOf(cell));
    EXPECT_EQ(table().size(), blocks.size());
  }
}

TEST_P(OccupancyTest, CostmapHasTheWorstCellOfEachColumn) {
  Create({0.5});
  EXPECT_EQ(map().FrameCostmap({{0, 1}})->width, 0);
  std::mt19937 random(6);
  ASSERT_OK(Insert(PointsAround(random, 400, 6), {Turned(0, {-3, 9, 0})}));
  const Interval z = {-0.25, 1.6};
  for (const CostmapBounds& bounds :
       {CostmapBounds{z}, CostmapBounds{z, Interval{-20, 0.25}, Interval{8, INFINITY}}}) {
    ASSERT_OK_AND_ASSIGN(const CostmapFrame frame, map().FrameCostmap(bounds));
    std::vector<int8_t> expected(frame.width * frame.height, kUnknownCost);
    std::array<int64_t, 2> highest{};
    for (const auto& [cell, value] : Known({frame.box})) {
      const std::array at = {cell[0] - frame.corner[0], cell[1] - frame.corner[1]};
      ASSERT_TRUE(at[0] >= 0 && at[0] < frame.width && cell[2] >= -1 && cell[2] <= 2);
      int8_t& cost = expected.at(at[1] * frame.width + at[0]);
      cost = std::max(cost, IsOccupied(value) ? kOccupiedCost : kFreeCost);
      highest = {std::max(highest[0], at[0]), std::max(highest[1], at[1])};
    }
    EXPECT_EQ(highest[1], frame.height - 1);
    EXPECT_EQ(frame.width, bounds.x ? 41 : highest[0] + 1);
    const auto costs = Upload(std::vector<int8_t>(expected.size()));
    map().PaintCostmap(frame, costs.data());
    EXPECT_EQ(Download(costs.data(), costs.size()), expected);
  }
  EXPECT_THAT(map().FrameCostmap({{0.3, 0.7}}), FailsWith(kBadInput, "z: no cell has its center"));
  EXPECT_THAT(map().FrameCostmap({z, Interval{-1e8, 1e8}, Interval{0, 1e8}}),
              FailsWith(absl::StatusCode::kResourceExhausted, "with x and y"));
}

TEST_P(OccupancyTest, BlocksLoggedAsRunsAreSmallAndReadBackWhole) {
  Create({0.2});
  std::mt19937 random(7);
  ASSERT_OK(Insert(PointsAround(random, 40, 2)));
  const RowArrays& arrays = table().rows().arrays();
  const RowSet rows{.count = table().size() - 1, .first = 1};
  ASSERT_OK_AND_ASSIGN(
      RowDownload download,
      RowDownload::Create(device(), table().rows(), {.whole_rows = 2 * rows.count, .runs = true}));
  const Bytes plain = download.Values(arrays.all(), rows);
  ASSERT_OK_AND_ASSIGN(const Bytes runs, download.ValuesAsRuns(arrays.all(), rows));
  ASSERT_OK(device().Wait());
  EXPECT_LT(runs.size(), plain.size() / 3);

  std::string change;
  AppendNumbers(change, uint8_t{4}, arrays.all() | ArraySet{1} << 63, rows.count, rows.first);
  AppendBytes(change, runs);
  ASSERT_OK_AND_ASSIGN(const auto effects, DecodeChange(BytesIn(change), arrays));
  EXPECT_TRUE(std::ranges::equal(std::get<effect::Write>(effects.at(0)).values, plain));
  for (size_t cut = 1; cut < change.size(); cut += 61) {
    EXPECT_THAT(DecodeChange(BytesIn(change).first(cut), arrays),
                FailsWith(kBadInput, "malformed"));
  }
}

HASHERY_RUN_ON_EVERY_DEVICE(OccupancyTest);

}  // namespace
}  // namespace hashery
