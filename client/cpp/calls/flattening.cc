#include "client/cpp/calls/flattening.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "engine/core/internal/point_checks.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

using Axes = std::span<const int64_t>;

// Empty unless the keys end in the axes of the table's key.
Axes LeadingAxes(const TensorView& keys, const TableSpec& table) {
  const Axes axes = keys.type.shape;
  const Shape& own = table.key.shape;
  if (axes.size() < own.size() || !std::ranges::equal(axes.last(own.size()), own)) return {};
  return axes.first(axes.size() - own.size());
}

TensorView JoinAxes(TensorView tensor, size_t count) {
  if (count < 2 || !tensor.Validate().ok()) return tensor;
  Shape& shape = tensor.type.shape;
  const auto end = shape.begin() + static_cast<int64_t>(count);
  shape.front() = std::accumulate(shape.begin(), end, int64_t{1}, std::multiplies());
  shape.erase(shape.begin() + 1, end);
  return tensor;
}

}  // namespace

absl::StatusOr<TensorView> FlatKeys(const TensorInput& keys, const TableSpec& table) {
  if (keys.is_strings() && !table.string_keys) {
    return InvalidArgument("keys: got strings, expected ", table.key.ToString(),
                           "; strings need a table that was created with string_keys");
  }
  return JoinAxes(keys.view(), LeadingAxes(keys.view(), table).size());
}

std::vector<ColumnView> FlatColumns(std::vector<ColumnView> columns, const TensorView& keys,
                                    const TableSpec& table) {
  const Axes leading = LeadingAxes(keys, table);
  for (ColumnView& column : columns) {
    const Axes axes = column.values.type.shape;
    if (axes.size() < leading.size() || !std::ranges::equal(axes.first(leading.size()), leading)) {
      continue;
    }
    column.values = JoinAxes(std::move(column.values), leading.size());
  }
  return columns;
}

absl::StatusOr<TensorView> FlatPoints(const TensorView& points, int64_t columns) {
  const Axes axes = points.type.shape;
  if (axes.empty()) return points;
  for (const int64_t length : axes.first(axes.size() - 1)) {
    if (!LooksTransposed(length, axes.back(), 3, columns)) continue;
    return InvalidArgument("points: got ", points.type.ToString(),
                           ", which looks transposed, expected x, y and z on the last axis");
  }
  return JoinAxes(points, axes.size() - 1);
}

}  // namespace hashery::internal
