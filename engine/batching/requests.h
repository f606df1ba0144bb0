#pragma once

// What the runtime takes and gives. proto/hashery/v1 describes each field.
//
// A request's tensors are views, which must stay valid until its callback is called. A result's
// tensors own their memory, and must go before the runtime does.

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/batching/caller.h"
#include "engine/core/internal/session_spec.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

namespace hashery {

// Called once, on the caller's thread or on one of the runtime's. It may hold up the device, and so
// must be quick.
template <typename Result>
using Callback = std::function<void(absl::StatusOr<Result>)>;

using ColumnNames = std::optional<std::vector<std::string>>;

struct CreateRequest {
  std::string name;
  SessionSpec spec;
  bool exist_ok = false;
  RequestId id;
  Caller caller;
};

// How far a session's files are behind it.
struct SessionHealth {
  SessionInfo info;
  int64_t unflushed_bytes = 0;
  int64_t writes_since_snapshot = 0;
  std::chrono::steady_clock::duration snapshot_age{};
};

// A backup on its way to becoming a session. Dropping it unfinished leaves nothing behind.
class Upload {
 public:
  virtual ~Upload() = default;
  virtual absl::Status Write(std::span<const std::byte> bytes) = 0;
  virtual absl::StatusOr<SessionInfo> Finish() = 0;
};

struct RenameRequest {
  std::string name;
  std::string new_name;
  bool replace = false;
  std::optional<uint64_t> replaced_id;
  Caller caller;
};

// Keeps a session within reach of reads that give its id, also after another has replaced it.
struct HeldSession {
  SessionInfo info;
  std::shared_ptr<const void> hold;
};

struct ClearRequest {
  std::string name;
  RequestId id;
  Caller caller;
};

struct UpkeepRequest {
  enum class Verb : uint8_t { kMeasure, kReserve, kShrink, kSetIndex };

  Verb verb;
  std::string name;
  int64_t capacity = 0;
  IndexKind index = IndexKind::kLinear;
  Caller caller;
};

struct TableRequest {
  enum class Verb : uint8_t { kInsert, kFind, kErase };

  Verb verb;
  std::string name;
  TensorView keys;
  // Insert only.
  std::vector<ColumnView> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  OnMissing on_missing = OnMissing::kInsert;
  bool return_evicted = false;
  // Left out, every column for a find and none for an insert.
  ColumnNames returned_columns;
  // Insert and erase.
  RequestId id;
  Caller caller;
  Shard shard;
};

struct TableResult {
  TensorView rows;     // Insert and find.
  TensorView changed;  // Whether each element inserted or erased its key.
  std::vector<ColumnView> columns;
  std::optional<RowBatchView> evicted;
};

struct ReadRowsRequest {
  std::string name;
  TensorView rows;
  ColumnNames columns;
  Caller caller;
  Shard shard;
};

struct ScanRequest {
  std::string name;
  ColumnNames columns;
  int64_t page_rows = 0;
  Shard shard;
  Expectation expect;
};

// A scan in progress.
template <typename Page>
class Pages {
 public:
  virtual ~Pages() = default;

  // Gives the next page, or nothing at the end. Until then, do not ask again or destroy this
  // object.
  virtual void Next(const Callback<std::optional<Page>>& done, const Caller& caller) = 0;
  // Now, since a scan stays with its session through a rename.
  virtual std::string session_name() const = 0;
};

struct ImportRowsRequest {
  std::string name;
  RowBatchView batch;
  int64_t end_row = 0;
  RequestId id;
  Caller caller;
  Shard shard;
};

struct InsertPointsRequest {
  std::string name;
  TensorView points;
  InsertPointsOptions options;
  RequestId id;
  Caller caller;
};

struct FindVoxelsRequest {
  enum class Where : uint8_t { kCells, kAtPoints, kNearPoints };

  Where where;
  std::string name;
  TensorView list;
  double radius = 0;
  Caller caller;
};

struct ScanVoxelsRequest {
  std::string name;
  VoxelFilter filter;
  int64_t page_rows = 0;
  Expectation expect;
};

struct VoxelBatchView {
  TensorView rows;
  TensorView coords;
  TensorView counts;
  TensorView centroids;
  TensorView times;
  std::vector<ColumnView> features;
  std::optional<TensorView> distances;
};

struct EraseVoxelsRequest {
  std::string name;
  std::optional<TensorView> cells;
  VoxelFilter filter;  // Without cells.
  RequestId id;
  Caller caller;
};

struct EraseVoxelsResult {
  int64_t count = 0;
  std::optional<TensorView> erased;
};

struct VoxelizeRequest {
  TensorView points;
  VoxelizeSettings settings;
  std::optional<TensorView> row_splits;
  Caller caller;
};

struct VoxelizeResult {
  TensorView voxel_coords;
  TensorView batch_splits;
  std::optional<TensorView> point_indices;
  std::optional<TensorView> point_row_splits;
  std::optional<TensorView> point_voxels;
  std::optional<TensorView> counts;
  std::optional<TensorView> voxels;
  std::optional<TensorView> means;
  Shape grid_shape;
  std::vector<double> range_min;
  Dropped dropped;
  std::string device;
};

}  // namespace hashery
