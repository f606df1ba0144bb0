#pragma once

#include <array>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/voxel/grid.h"
#include "tests/engine/support/calls.h"
#include "tests/engine/support/devices.h"

namespace hashery::grid_tests {

using grid_steps::Cell;
using Reals = std::vector<double>;

struct GridVoxels {
  std::vector<int64_t> rows;
  std::vector<Cell> coords;
  std::vector<int64_t> counts;
  std::vector<Position> centroids;
  Reals times;
  Reals features;
  Reals distances;
  std::vector<Position> normals;
  std::vector<std::array<Position, 3>> covariances;

  // Tells NaNs and zeros apart by their bits.
  std::string Bits() const {
    return BytesOf(rows) + BytesOf(coords) + BytesOf(counts) + BytesOf(centroids) + BytesOf(times) +
           BytesOf(features) + BytesOf(normals) + BytesOf(covariances);
  }
};

// x, y, z, and the same value for each of the four rules.
inline constexpr int64_t kColumns = 7;

inline GridSpec WithEveryRule(IndexKind index) {
  return {.voxel_size = {0.5, 0.25, 1},
          .origin = {4e6, -3, 0.1},
          .features = {{"mean"},
                       {"min", FeatureRule::kMin},
                       {"max", FeatureRule::kMax},
                       {"latest", FeatureRule::kLatest}},
          .index = index,
          .covariance = true};
}

// Runs of points close together, as in a scan, and a hot spot.
inline Reals RandomPoints(uint32_t seed, int count, double spread) {
  std::mt19937 random(seed);
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p31 - 1; };
  Reals points;
  Position at{};
  for (int i = 0; i < count; ++i) {
    if (random() % 6 == 0) at = {spread * uniform(), spread * uniform(), spread * uniform()};
    const bool is_hot = i % 500 > 400;
    for (int axis = 0; axis < 3; ++axis) {
      points.push_back((axis == 0 ? 4e6 : 0) + (is_hot ? 0.2 : at[axis]) + 0.04 * uniform());
    }
    points.insert(points.end(), 4, std::exp(9 * uniform()) * uniform());
  }
  return points;
}

// A grid on the test's device, with its input and results in host memory.
class OnGrid : public OnEveryDevice {
 protected:
  void TearDown() override {
    table_.reset();
    OnEveryDevice::TearDown();
  }

  void Create(const GridSpec& spec) {
    spec_ = spec;
    table_ = Table::Create(device(), spec.ToTable(), table_options()).value();
  }

  Grid grid() { return {device(), spec_, *table_}; }
  const GridSpec& spec() const { return spec_; }
  Table& table() { return *table_; }

  absl::StatusOr<InsertedPoints> Insert(const Reals& points, int64_t columns = 3,
                                        InsertPointsOptions options = {},
                                        const std::function<bool()>& should_fail = nullptr) {
    options.time = options.time.value_or(0);
    const Buffer<double> data = Upload(points);
    device().budget().InjectFaults(should_fail);
    absl::StatusOr<LocatedPoints> located =
        grid().Locate({data.data(), true, std::ssize(points) / columns, columns}, options);
    const absl::Status added = located.ok() ? grid().Add(*located) : located.status();
    device().budget().InjectFaults(nullptr);
    HASHERY_RETURN_IF_ERROR(added);
    return located->counts;
  }

  // `find` fills in up to `most` rows, and returns how many.
  GridVoxels Read(int64_t most, const std::function<int64_t(const VoxelOutput&)>& find) {
    const int64_t features = std::ssize(spec_.features);
    const auto numbers = Upload(std::vector<int64_t>(2 * most));
    const auto cells = Upload(std::vector<Cell>(most));
    const auto centroids = Upload(std::vector<Position>(most));
    const auto reals = Upload(Reals((2 + features) * most));
    const auto normals = Upload(std::vector<Position>(spec_.covariance ? most : 0));
    const auto covariances = Upload(std::vector<std::array<Position, 3>>(normals.size()));
    const VoxelOutput out{numbers.data(),
                          cells.data(),
                          numbers.data() + most,
                          centroids.data(),
                          reals.data(),
                          reals.data() + 2 * most,
                          most,
                          reals.data() + most,
                          spec_.covariance ? normals.data() : nullptr,
                          covariances.data()};
    const int64_t count = find(out);
    grid().Read(count, out);
    return {Download(out.rows, count),
            Download(out.coords, count),
            Download(out.counts, count),
            Download(out.centroids, count),
            Download(out.times, count),
            Download(out.features, features * most),
            Download(out.distances, count),
            Download(out.normals, spec_.covariance ? count : 0),
            Download(out.covariances, spec_.covariance ? count : 0)};
  }

  GridVoxels Scan(const VoxelFilter& filter = {}) {
    return Read(table().size(), [&](const VoxelOutput& out) {
      return grid().List(filter, 0, kMaxRows, out.capacity, out).value();
    });
  }

  // The nearest voxels if there is a radius.
  GridVoxels Find(const Reals& points, int64_t columns, std::optional<double> radius = {},
                  int k = 1) {
    const Buffer<double> data = Upload(points);
    const AnyPoints view{data.data(), true, std::ssize(points) / columns, columns};
    return Read(view.count * k, [&](const VoxelOutput& out) {
      EXPECT_EQ(radius ? grid().FindNearest(view, *radius, k, out) : grid().FindPoints(view, out),
                absl::OkStatus());
      return view.count * k;
    });
  }

 private:
  GridSpec spec_;
  std::unique_ptr<Table> table_;
};

}  // namespace hashery::grid_tests
