#include <cmath>
#include <random>

#include "engine/device/cpu/cpu_device.h"
#include "engine/voxel/grid.h"
#include "tests/engine/support/devices.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using grid_steps::Distance;
using grid_steps::Move;
using Positions = std::vector<Position>;
using testing::StartsWith;

// A corner of a parallelogram, and its two sides from there.
using Patch = std::array<Position, 3>;

constexpr Patch kFloor = {{{-3, -2, -1.1}, {7, 0, 0}, {0, 5, 0}}};
constexpr Patch kLeftWall = {{{-3, 3, -1.1}, {7, 0, 0}, {0, 0, 2.5}}};
constexpr Patch kEndWall = {{{4, -2, -1.1}, {0, 5, 0}, {0, 0, 2.5}}};
constexpr Patch kRamp = {{{-2.5, -1.5, -1}, {1, 1.5, 0}, {-1, 0.5, 2}}};

// 50 points for each square metre, with a centimetre of noise.
Positions PointsOn(const std::vector<Patch>& patches, uint32_t seed, const Pose& pose) {
  using grid_steps::Plus;
  using grid_steps::Times;
  std::mt19937 random(seed);
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p32; };
  Positions points;
  for (const auto& [corner, a, b] : patches) {
    for (int i = 0; i < 50 * Distance(grid_steps::Cross(a, b), {}); ++i) {
      const std::array<double, 2> along = {uniform(), uniform()};
      Position p = Plus(corner, Plus(Times(a, along[0]), Times(b, along[1])));
      for (double& x : p) x += 0.035 * (uniform() - 0.5);
      points.push_back(Move(pose, p));
    }
  }
  return points;
}

Pose TurnAndShift(double yaw, const Position& shift) {
  const double c = std::cos(yaw), s = std::sin(yaw);
  return {c, -s, 0, shift[0], s, c, 0, shift[1], 0, 0, 1, shift[2]};
}

Registration RegisterOn(Device& device, const GridSpec& spec, const Positions& map,
                        const Positions& scan, const RegisterOptions& options) {
  const auto table = Table::Create(device, spec.ToTable()).value();
  Grid grid(device, spec, *table);
  const auto data = device.Allocate<Position>(std::ssize(map) + std::ssize(scan)).value();
  device.Copy(data.data(), map.data(), std::ssize(map) * int64_t{sizeof(Position)});
  device.Copy(data.data() + map.size(), scan.data(), std::ssize(scan) * int64_t{sizeof(Position)});
  LocatedPoints located = grid.Locate({data.data(), true, std::ssize(map), 3}, {}).value();
  EXPECT_EQ(grid.Add(located), absl::OkStatus());
  return grid.Register({data.data() + map.size(), true, std::ssize(scan), 3}, options).value();
}

class PoseSearchTest : public OnEveryDevice {
 protected:
  // The scan was taken at `truth`.
  Registration Register(const std::vector<Patch>& scene, const Pose& truth,
                        const RegisterOptions& options = {}) {
    return RegisterOn(device(), {{0.25, 0.25, 0.25}}, PointsOn(scene, 1, kIdentityPose),
                      PointsOn(scene, 2, Inverse(truth)), options);
  }

  const std::vector<Patch> room = {kFloor, kLeftWall, kEndWall, kRamp};
};

// The most that two poses disagree on a corner of the room.
double Disagreement(const Pose& a, const Pose& b, const Pose& room_to_scan) {
  double most = 0;
  for (const Position corner : {Position{-3, -2, -1}, {4, 3, -1}, {4, -2, 1}}) {
    const Position p = Move(room_to_scan, corner);
    most = std::max(most, Distance(Move(a, p), Move(b, p)));
  }
  return most;
}

TEST_P(PoseSearchTest, BothMethodsFindThePoseWithTheSameBitsOnEveryDeviceAndIndex) {
  CpuDevice reference({.threads = 1});
  const Pose truth = TurnAndShift(0.08, {0.7, -0.4, 0.1});
  const Positions map = PointsOn(room, 1, kIdentityPose), scan = PointsOn(room, 2, Inverse(truth));
  for (const RegisterMethod method : {RegisterMethod::kPlane, RegisterMethod::kGaussian}) {
    const bool is_gaussian = method == RegisterMethod::kGaussian;
    GridSpec spec{.voxel_size = {0.25, 0.25, 0.25}, .covariance = is_gaussian};
    const Registration expected = RegisterOn(reference, spec, map, scan, {.method = method});
    EXPECT_TRUE(expected.converged) << expected.problem;
    EXPECT_LT(Disagreement(expected.pose, truth, Inverse(truth)), 0.015) << Name(method);
    EXPECT_NEAR(expected.rmse, 0.015, 0.01);
    spec.index = is_gaussian ? IndexKind::kCuckoo : IndexKind::kSlab;
    EXPECT_TRUE(RegisterOn(device(), spec, map, scan, {.method = method}) == expected);
  }
}

TEST_P(PoseSearchTest, PointsInMapCoordinatesAndARoundedGuessLoseNoPrecision) {
  const Pose far_away = TurnAndShift(0, {5e5, 5.4e6, 300});
  const Pose rounded = {1.004, 0, 0, 0, 0, 1.004, 0, 0, 0, 0, 1, 0};
  const Pose shifted = TurnAndShift(0, {5e5 + 0.4, 5.4e6, 300});
  const Registration found = RegisterOn(device(), {{0.25, 0.25, 0.25}}, PointsOn(room, 1, far_away),
                                        PointsOn(room, 2, shifted), {.guess = rounded});
  EXPECT_TRUE(found.converged) << found.problem;
  EXPECT_LT(Disagreement(found.pose, TurnAndShift(0, {-0.4, 0, 0}), shifted), 0.015);
  EXPECT_NEAR(Determinant(found.pose), 1, 1e-14);
}

TEST_P(PoseSearchTest, AScanThatCanSlideIsNotConvergedAndItsInformationShowsWhichWay) {
  // The scan's own y is the grid's x.
  const Pose truth = TurnAndShift(-M_PI / 2, {0.3, 0, 0});
  const RegisterOptions options{TurnAndShift(-M_PI / 2, {0, 0.1, 0.1})};
  const auto along = [](const Registration& found, size_t axis) {
    return found.information[7 * (3 + axis)] / found.information[35];
  };
  const Registration plane = Register({kFloor}, truth, options);
  EXPECT_THAT(plane.problem, StartsWith("not fixed"));
  EXPECT_LT(std::max(along(plane, 0), along(plane, 1)), 0.01);
  const Registration corridor = Register({kFloor, kLeftWall}, truth, options);
  EXPECT_THAT(corridor.problem, StartsWith("not fixed"));
  EXPECT_GT(along(corridor, 0), 0.2);
  EXPECT_LT(along(corridor, 1), 0.01);
  EXPECT_FALSE(plane.converged || corridor.converged);
}

TEST_P(PoseSearchTest, WithoutOverlapThePoseIsTheGuessAndIsNotConverged) {
  const RegisterOptions lost{TurnAndShift(0, {100, 0, 0})};
  const Positions points = PointsOn(room, 1, kIdentityPose);
  for (const auto& [map, scan] : {std::pair(points, points), {points, {}}, {{}, points}}) {
    const Registration found = RegisterOn(device(), {{0.25, 0.25, 0.25}}, map, scan, lost);
    EXPECT_THAT(found.problem, StartsWith("no overlap"));
    EXPECT_EQ(found.pose, lost.guess);
    EXPECT_EQ(found.overlap, 0);
    EXPECT_THAT(found.information, testing::Each(0));
  }
}

TEST_P(PoseSearchTest, AGuessThatIsTooFarOffNeverGivesAConfidentWrongPose) {
  for (const Pose& truth :
       {TurnAndShift(0, {3, 0, 0}), TurnAndShift(M_PI, {1, 1, 0}), TurnAndShift(0.9, {0, 0, 0})}) {
    const Registration found = Register(room, truth, {.max_distance = 0.6});
    EXPECT_GT(Disagreement(found.pose, truth, Inverse(truth)), 0.5);
    EXPECT_FALSE(found.converged);
  }
}

HASHERY_RUN_ON_EVERY_DEVICE(PoseSearchTest);

}  // namespace
}  // namespace hashery
