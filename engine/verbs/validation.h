#pragma once

// Checks of a request's tensors against a table's definition.

#include <cstddef>
#include <span>
#include <vector>

#include "engine/core/table_spec.h"
#include "engine/device/device.h"

namespace hashery {

// The arrays that a request sends to the device: its keys, and then each of `columns`, which rise.
struct KeysAndValues {
  std::vector<int> columns;
  std::vector<TensorView> arrays;
};

absl::StatusOr<KeysAndValues> ValidateKeysAndValues(Device& device, const TableSpec& spec,
                                                    const TensorView& keys,
                                                    const std::vector<ColumnView>& columns);

// Checks a list of keys or rows, and that one batch can hold it. `field` starts any error.
absl::Status ValidateList(absl::string_view field, const TensorView& list,
                          const TensorType& element);

}  // namespace hashery
