#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "tests/client/client_fixture.h"

namespace hashery {

// Makes every call for data on sessions of its own, and keeps the results, by name, for comparing
// one way of calling with another.
class EveryCall {
 public:
  struct Way {
    // Puts an input where the calls are to take it from, and brings a result back.
    std::function<TensorView(const TensorView&)> place = [](const TensorView& view) {
      return view;
    };
    std::function<Tensor(const SharedTensor&)> fetch = [](const SharedTensor& tensor) {
      return Tensor::CopyOf(tensor.view());
    };
    CUstream_st* stream = nullptr;
    bool allow_split = false;
    bool voxelizes = true;
  };

  EveryCall(const Client& client, std::string name, int64_t count, Way way)
      : client_(client), name_(std::move(name)), count_(count), way_(std::move(way)) {
    status_ = CallTables();
    if (status_.ok()) status_ = CallEmbeddings();
    if (status_.ok() && client.shard_count() == 1) status_ = CallGrids();
    if (status_.ok() && client.shard_count() == 1) status_ = CallOccupancy();
    if (status_.ok() && way_.voxelizes) status_ = CallVoxelize();
  }

  void ExpectSameAs(const EveryCall& other) const {
    ASSERT_OK(status_);
    ASSERT_OK(other.status_);
    EXPECT_EQ(results_.size(), other.results_.size());
    for (const auto& [name, tensor] : results_) {
      ASSERT_TRUE(other.results_.contains(name)) << name;
      const Tensor& expected = other.results_.at(name);
      EXPECT_TRUE(tensor == expected) << name_ << ": " << name << " is " << tensor.type.ToString()
                                      << ", unlike the " << expected.type.ToString() << " expected";
    }
  }

 private:
  TensorView In(const TensorInput& input) const { return way_.place(input.view()); }
  void Keep(const std::string& name, const SharedTensor& tensor) {
    results_[name] = way_.fetch(tensor);
  }
  void Keep(const std::string& name, const Keys& counts) {
    results_[name] = Tensor::CopyOf(TensorView::Of(counts));
  }
  template <typename Reply>
  void KeepRows(const std::string& name, const Reply& reply) {
    Keep(name + " rows", reply.rows);
    for (const auto& [column, values] : reply.columns) Keep(name + " " + column, values);
  }
  void KeepVoxels(const std::string& name, const VoxelsReply& reply) {
    Keep(name + " rows", reply.rows);
    Keep(name + " coords", reply.coords);
    Keep(name + " counts", reply.counts);
    Keep(name + " centroids", reply.centroids);
    Keep(name + " times", reply.times);
    Keep(name + " heat", reply.features.at(0).values);
  }
  // Adds a result that is always on the host, such as a page of a scan, to the others.
  void Append(const std::string& name, const SharedTensor& page) {
    results_[name].data += Tensor::CopyOf(page.view()).data;
  }

  absl::Status CallTables() {
    const TableSpec spec{.key = {DType::kInt64},
                         .columns = {{"vector", {DType::kFloat32, {4}}}, {"hits", {DType::kInt64}}},
                         .durability = Durability::kNone};
    HASHERY_ASSIGN_OR_RETURN(const auto table, client_.CreateTable(name_, spec));
    HASHERY_ASSIGN_OR_RETURN(const auto copy, client_.CreateTable(name_ + ".copy", spec));
    const Keys keys = Counting(count_, 1000);
    const Keys half_there = Counting(count_, 1000 + count_ / 2);
    const Keys rows = Counting(count_);
    const auto vectors = ScatteredPoints(count_);
    const FindOptions find{.stream = way_.stream};

    HASHERY_ASSIGN_OR_RETURN(
        const InsertReply done,
        table.Insert(In(keys), {{"vector", In(vectors)}, {"hits", rows}},
                     {.return_columns =
                          way_.allow_split ? ColumnSelection() : ColumnSelection{"hits", "vector"},
                      .allow_split = way_.allow_split,
                      .stream = way_.stream}));
    KeepRows("insert", done);
    Keep("insert inserted", done.inserted);
    HASHERY_ASSIGN_OR_RETURN(const FindReply got, table.Find(In(half_there), find));
    KeepRows("find", got);
    HASHERY_ASSIGN_OR_RETURN(const RowsReply read, table.ReadRows(done.rows, find));
    KeepRows("read", read);
    Keep("read keys", read.keys);
    HASHERY_RETURN_IF_ERROR(copy.ImportRows(
        read.view(),
        {.end_row = count_ + 5, .allow_split = way_.allow_split, .stream = way_.stream}));
    HASHERY_ASSIGN_OR_RETURN(const EraseReply gone,
                             table.Erase(In(half_there), {way_.allow_split, way_.stream}));
    Keep("erase", gone.erased);
    HASHERY_ASSIGN_OR_RETURN(
        const auto many,
        client_.FindMany({{table.name(), In(keys), find}, {copy.name(), In(half_there), find}}));
    KeepRows("first of many", many.at(0));
    KeepRows("second of many", many.at(1));
    HASHERY_ASSIGN_OR_RETURN(const TableStats stats, copy.Stats());
    Keep("stats", {stats.size, stats.end_row});

    HASHERY_ASSIGN_OR_RETURN(ScanReader scan, copy.Scan({.page_rows = 5000}));
    for (;;) {
      HASHERY_ASSIGN_OR_RETURN(const auto page, scan.Next());
      if (!page) return absl::OkStatus();
      Append("scan keys", page->keys);
      Append("scan vector", page->columns.at(0).values);
    }
  }

  absl::Status CallEmbeddings() {
    HASHERY_ASSIGN_OR_RETURN(
        const auto table,
        client_.CreateTable(name_ + ".tags",
                            {.columns = {{"embedding", {DType::kFloat32, {4}}, UniformDefault()}},
                             .durability = Durability::kNone}));
    Keys keys = Counting(count_);
    for (int64_t& key : keys) key = key * key % 1009;
    const std::vector<float> weights = Counting<float>(count_);
    Keys splits = {0};
    while (splits.back() < count_) {
      splits.push_back(std::min(splits.back() + std::ssize(splits) % 7, count_));
    }
    const Bags bags{.row_splits = In(splits), .weights = In(weights)};
    HASHERY_ASSIGN_OR_RETURN(
        const PoolReply pooled,
        table.Pool(In(keys), bags,
                   {.insert = true, .allow_split = way_.allow_split, .stream = way_.stream}));
    Keep("pool", pooled.values);

    // An update is never split.
    const int64_t few = way_.allow_split ? std::min<int64_t>(count_, 1000) : count_;
    const Keys updated(keys.begin(), keys.begin() + few);
    const auto gradients = ScatteredPoints(few);
    const UpdateOptions update{.stream = way_.stream};
    HASHERY_ASSIGN_OR_RETURN(const UpdateReply done,
                             table.Update(In(updated), In(gradients), Sgd{.lr = 1}, {}, update));
    HASHERY_ASSIGN_OR_RETURN(
        const auto all_done,
        client_.UpdateMany({{table, In(updated), In(gradients), Adam{.lr = 1}, {}, update}}));
    Keep("updated", {done.updated, all_done.at(0).updated});
    const PoolOptions lookup{.result_dtype = DType::kBfloat16, .stream = way_.stream};
    HASHERY_ASSIGN_OR_RETURN(const auto many, client_.PoolMany({{table, In(keys), {}, lookup},
                                                                {table, In(keys), bags, lookup}}));
    Keep("first of many pools", many.at(0).values);
    Keep("second of many pools", many.at(1).values);
    return absl::OkStatus();
  }

  absl::Status CallGrids() {
    HASHERY_ASSIGN_OR_RETURN(const auto map,
                             client_.CreateGrid(name_ + ".map", {.voxel_size = {0.5},
                                                                 .features = {{"heat"}},
                                                                 .durability = Durability::kNone}));
    const auto points = ScatteredPoints(count_);
    const WriteOptions write{way_.allow_split, way_.stream};
    HASHERY_ASSIGN_OR_RETURN(const InsertedPoints done,
                             map.Insert(In(points), {.time = 3, .max_range = 25}, write));
    Keep("points", {done.points_kept, done.new_voxels, done.out_of_range_points});
    HASHERY_ASSIGN_OR_RETURN(const VoxelsReply got, map.Find(In(points), {way_.stream}));
    KeepVoxels("voxels", got);
    HASHERY_ASSIGN_OR_RETURN(const VoxelsReply cells, map.FindCells(got.coords, {way_.stream}));
    KeepVoxels("cells", cells);
    HASHERY_ASSIGN_OR_RETURN(const VoxelsReply near, map.Nearest(In(points), 0.05, {way_.stream}));
    KeepVoxels("nearest", near);
    Keep("nearest distances", near.distances);
    HASHERY_ASSIGN_OR_RETURN(const VoxelsReply few,
                             map.NearestK(In(points), 0.6, 2, {way_.stream}));
    Keep("two nearest", few.rows);
    HASHERY_ASSIGN_OR_RETURN(const MergedVoxels merged, map.Merge(map, {}, write));
    Keep("merged", {merged.voxels, merged.new_voxels});
    HASHERY_ASSIGN_OR_RETURN(const Registration placed,
                             map.Register(In(ScatteredPoints(50)), {}, {way_.stream}));
    Keep("registered", {placed.converged, placed.inliers, placed.iterations});

    HASHERY_ASSIGN_OR_RETURN(VoxelScanReader scan, map.Scan({.page_rows = 4000}));
    for (;;) {
      HASHERY_ASSIGN_OR_RETURN(const auto page, scan.Next());
      if (!page) break;
      Append("scan centroids", page->centroids);
    }
    HASHERY_ASSIGN_OR_RETURN(const auto cut, map.Erase({.inside = Sphere{{0, 0, 0}, 9}}));
    HASHERY_ASSIGN_OR_RETURN(const auto gone, map.EraseCells(got.coords, write));
    Keep("erased counts", {cut.count, gone.count});
    Keep("erased cells", gone.erased);
    return absl::OkStatus();
  }

  absl::Status CallOccupancy() {
    const OccupancySpec spec{
        .voxel_size = 1, .durability = Durability::kNone, .track_changes = true};
    HASHERY_ASSIGN_OR_RETURN(const auto map, client_.CreateOccupancy(name_ + ".space", spec));
    // A scan is never split, so it must fit in the smallest message.
    const auto scan = ScatteredPoints(std::min<int64_t>(count_, 500));
    HASHERY_ASSIGN_OR_RETURN(const InsertedScan done,
                             map.Insert(In(scan), {.max_range = 25}, {.stream = way_.stream}));
    HASHERY_ASSIGN_OR_RETURN(const int64_t erased, map.Erase({.inside = Sphere{{}, 9}}));
    Keep("scan", {done.cut_rays, done.hit_cells, done.missed_cells, erased});

    const auto points = ScatteredPoints(count_);
    HASHERY_ASSIGN_OR_RETURN(const CellsReply got, map.Find(In(points), {way_.stream}));
    HASHERY_ASSIGN_OR_RETURN(const CellsReply cells, map.FindCells(got.coords, {way_.stream}));
    Keep("log-odds of points", got.log_odds);
    Keep("log-odds of cells", cells.log_odds);
    HASHERY_ASSIGN_OR_RETURN(const auto hits,
                             map.Raycast(In(points), In(points), 3, {way_.stream}));
    Keep("ray cells", hits.coords);
    Keep("ray distances", hits.distances);
    HASHERY_ASSIGN_OR_RETURN(const CostmapReply costmap, map.Costmap({{0, 9}}));
    Append("costmap", costmap.cells);

    HASHERY_ASSIGN_OR_RETURN(CellScanReader pages, map.Scan({.page_rows = 1000}));
    for (;;) {
      HASHERY_ASSIGN_OR_RETURN(const auto page, pages.Next());
      if (!page) break;
      Append("scan log-odds", page->log_odds);
    }
    HASHERY_ASSIGN_OR_RETURN(CellChangeReader changes, map.Changes({}, 8));
    for (;;) {
      HASHERY_ASSIGN_OR_RETURN(const auto page, changes.Next());
      if (!page) return absl::OkStatus();
      Append("changed blocks", page->block_log_odds);
    }
  }

  absl::Status CallVoxelize() {
    const auto points = ScatteredPoints(count_);
    HASHERY_ASSIGN_OR_RETURN(const VoxelizeReply made,
                             client_.Voxelize(In(points),
                                              {.voxel_size = {0.5},
                                               .range_min = {0, 0, 0},
                                               .range_max = {19, 19, 19},
                                               .max_points_per_voxel = 3,
                                               .dense = true,
                                               .means = true,
                                               .point_voxels = true},
                                              Keys{0, count_ / 3, count_}, {way_.stream}));
    Keep("voxel_coords", made.voxel_coords);
    Keep("point_indices", made.point_indices);
    Keep("point_row_splits", made.point_row_splits);
    Keep("batch_splits", made.batch_splits);
    Keep("voxels", made.voxels);
    Keep("counts", made.counts);
    Keep("means", made.means);
    Keep("point_voxels", made.point_voxels);
    Keep("grid_shape", made.grid_shape);
    return absl::OkStatus();
  }

  const Client& client_;
  const std::string name_;
  const int64_t count_;
  const Way way_;
  absl::Status status_;
  std::map<std::string, Tensor> results_;
};

}  // namespace hashery
