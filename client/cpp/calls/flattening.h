#pragma once

#include <cstdint>

#include "client/cpp/tensors.h"
#include "engine/core/table_spec.h"

// The server takes lists. These make one of a tensor that has several leading axes, with no copy,
// and leave a tensor of any other shape for the server to judge.

namespace hashery::internal {

// Also refuses strings for a table that has other keys.
absl::StatusOr<TensorView> FlatKeys(const TensorInput& keys, const TableSpec& table);
// Flattens the columns that start with the keys' leading axes.
std::vector<ColumnView> FlatColumns(std::vector<ColumnView> columns, const TensorView& keys,
                                    const TableSpec& table);
// Such as [H, W, k]. A point needs `columns` values. It refuses points that look transposed, which
// the server cannot see once they are flattened or split.
absl::StatusOr<TensorView> FlatPoints(const TensorView& points, int64_t columns);

}  // namespace hashery::internal
