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

struct TableRequest {
  enum class Verb : uint8_t { kInsert, kFind, kErase };

  Verb verb;
  std::string name;
  TensorView keys;
  // Insert only.
  std::vector<ColumnView> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  // Find only. Left out, every column.
  std::optional<std::vector<std::string>> returned_columns;
};

struct TableResult {
  TensorView rows;     // Insert and find.
  TensorView changed;  // Whether each element inserted or erased its key.
  std::vector<ColumnView> columns;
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
