#include "engine/voxel/nearest.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <random>
#include <tuple>

#include "tests/engine/support/on_grid.h"
#include "tests/status_matchers.h"

namespace hashery::grid_tests {
namespace {

using NearestTest = OnGrid;

template <typename T>
std::vector<T> Repeated(const std::vector<T>& values, int copies) {
  std::vector<T> all;
  for (int copy = 0; copy < copies; ++copy) all.insert(all.end(), values.begin(), values.end());
  return all;
}

TEST_P(NearestTest, TheNearestVoxelsAreThoseThatALookAtAllOfThemGives) {
  Reals queries = RandomPoints(3, 40, 6);
  queries[0] = NAN;
  queries[kColumns] = -1e30;
  queries[2 * kColumns + 1] = 900;
  for (const IndexKind index : kIndexes) {
    Create(WithEveryRule(index));
    ASSERT_OK(Insert(RandomPoints(2, 9000, 4), kColumns));
    const VoxelFilter hole{.inside = Sphere{{4e6, 0, 0}, 2}};
    ASSERT_OK(grid().Erase(hole, grid().Count(hole).value()));
    const GridVoxels all = Scan();
    // With few points the cells further out are searched too, and with many a tree is.
    for (const auto& [count, k, radius] :
         std::vector<std::tuple<int, int, double>>{{40, 1, 0},
                                                   {40, 1, 0.2},
                                                   {40, 5, 1.1},
                                                   {4, 3, 1.5},
                                                   {40, 2, 3},
                                                   {40, 1, INFINITY},
                                                   {9, 70, INFINITY}}) {
      const GridVoxels found =
          Find({queries.begin(), queries.begin() + count * kColumns}, kColumns, radius, k);
      for (int i = 0; i < count; ++i) {
        const double* p = &queries[i * kColumns];
        std::vector<std::pair<double, int64_t>> near;
        for (size_t voxel = 0; voxel < all.rows.size(); ++voxel) {
          const double distance = grid_steps::Distance({p[0], p[1], p[2]}, all.centroids[voxel]);
          if (distance <= radius) near.emplace_back(distance, all.rows[voxel]);
        }
        std::partial_sort(near.begin(), near.begin() + std::min<int64_t>(k, std::ssize(near)),
                          near.end());
        near.resize(k, {NAN, kNoRow});
        for (int rank = 0; rank < k; ++rank) {
          ASSERT_EQ(found.rows[i * k + rank], near[rank].second)
              << "for point " << i << ", radius " << radius << " and " << Name(index);
          ASSERT_THAT(found.distances[i * k + rank],
                      testing::NanSensitiveDoubleEq(near[rank].first));
        }
      }
    }
  }
}

// Many points have the voxels near them marked first, and a lone one searches the index.
TEST_P(NearestTest, ManyPointsFindTheSameNearestVoxelsAsEachAlone) {
  constexpr int kPoints = 70;
  // With this many, a GPU gives each point one thread, and its last warp is not full.
  const int copies = device().is_cuda() ? 501 : 1;
  // Around cell 0, and up against the last cell.
  for (const double middle : {0.0, 0x1p31 - 21}) {
    Create({{1, 1, 1}});
    std::mt19937 random(7);
    const auto some = [&](size_t count) {
      Reals points(3 * count);
      for (double& x : points) x = middle + static_cast<double>(random() % 4000) / 100 - 20;
      return points;
    };
    ASSERT_OK(Insert(some(3000)));
    const Reals queries = some(kPoints);
    for (const auto& [radius, k] : {std::pair(1.2, 1), {3.0, 1}, {4.4, 9}}) {
      const GridVoxels together = Find(queries, 3, radius, k);
      std::vector<int64_t> alone;
      for (auto point = queries.begin(); point != queries.end(); point += 3) {
        std::ranges::copy(Find({point, point + 3}, 3, radius, k).rows, std::back_inserter(alone));
      }
      EXPECT_EQ(together.rows, alone) << "within " << radius << " of " << middle;
      EXPECT_TRUE(Find(Repeated(queries, copies), 3, radius, k).rows == Repeated(alone, copies))
          << "within " << radius << " of " << middle;
      EXPECT_GE(std::ranges::max(alone), 0);
    }
  }
}

TEST_P(NearestTest, ALongSearchComesInPartsAndFindsTheNearest) {
  Create({{1, 1, 1}});
  Reals voxels, queries;
  for (int i = 0; i < 4096; ++i)
    voxels.insert(voxels.end(), {i % 64 + 0.5, std::floor(i / 64.0), 0});
  const int count = device().is_cpu() ? 200 : 8000;
  for (int i = 0; i < count; ++i) queries.insert(queries.end(), {i % 64 + 0.5, -500, 0});
  ASSERT_OK(Insert(voxels));
  const Buffer<double> data = Upload(queries);
  int parts = 0;
  const GridVoxels found = Read(count, [&](const VoxelOutput& out) {
    NearestSearch search(grid(), {data.data(), true, count, 3}, INFINITY, 1, out);
    while (!search.is_done() && search.Continue().ok()) ++parts;
    return count;
  });
  EXPECT_GT(parts, 1);
  for (int i = 0; i < count; ++i) ASSERT_EQ(found.rows[i], i % 64) << i;
}

HASHERY_RUN_ON_EVERY_DEVICE(NearestTest);

}  // namespace
}  // namespace hashery::grid_tests
