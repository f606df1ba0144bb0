#pragma once

// Checks of a request's tensors against a table's definition.

#include <cstddef>
#include <span>
#include <vector>

#include "engine/core/table_spec.h"

namespace hashery {

// The arrays that a request sends to the device: its keys, and then each of `columns`, which rise.
struct KeysAndValues {
  std::vector<int> columns;
  std::vector<std::span<const std::byte>> arrays;
};

absl::StatusOr<KeysAndValues> ValidateKeysAndValues(const TableSpec& spec, const TensorView& keys,
                                                    const std::vector<ColumnView>& columns);

// Checks a list of keys or rows, and that one batch can hold it. `field` starts any error.
absl::Status ValidateList(absl::string_view field, const TensorView& list,
                          const TensorType& element);

}  // namespace hashery
