#pragma once

// What the runtime takes and gives. proto/hashery/v1 describes each field.
//
// A request's tensors are views, which must stay valid until its callback is called. A result's
// tensors are views too, valid only during the callback.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

namespace hashery {

// Called once: on the caller's thread if the request is refused, and otherwise on the device's,
// which it must not keep waiting.
template <typename Result>
using Callback = std::function<void(absl::StatusOr<Result>)>;

using ColumnNames = std::optional<std::vector<std::string>>;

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
};

struct ScanRequest {
  std::string name;
  ColumnNames columns;
  int64_t page_rows = 0;
};

// A scan in progress.
class Pages {
 public:
  virtual ~Pages() = default;

  // Gives the next page, or nothing at the end. Until then, do not ask again or destroy this
  // object.
  virtual void Next(const Callback<std::optional<RowBatchView>>& done) = 0;
};

struct ImportRowsRequest {
  std::string name;
  RowBatchView batch;
  int64_t end_row = 0;
};

struct VoxelizeRequest {
  TensorView points;
  VoxelizeSettings settings;
  std::optional<TensorView> row_splits;
};

struct VoxelizeResult {
  TensorView voxel_coords;
  TensorView point_indices;
  TensorView point_row_splits;
  TensorView batch_splits;
  Shape grid_shape;
  std::vector<double> range_min;
  Dropped dropped;
};

}  // namespace hashery
