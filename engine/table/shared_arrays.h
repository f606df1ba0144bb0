#pragma once

#include <memory>
#include <vector>

#include "engine/core/table_spec.h"
#include "engine/device/device.h"
#include "engine/index/index_shape.h"

namespace hashery {

// The memory in which other processes look up a frozen table's keys. It stays as it is, and charged
// to the device, for as long as this lives, whatever becomes of the table.
struct SharedArrays {
  static constexpr int kSlots = 0;
  static constexpr int kKeys = 1;
  static constexpr int kFirstColumn = 2;

  TensorType key;
  // Without optimizers' state.
  std::vector<ColumnSpec> columns;
  IndexShape index;
  // The keys are null if the index tells them apart by itself.
  std::vector<std::shared_ptr<const Mapping>> arrays;
};

}  // namespace hashery
