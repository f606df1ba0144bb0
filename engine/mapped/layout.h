#pragma once

// What a server tells a reader about a frozen table's memory: hashery.v1.MappedTable.layout.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/table/defaults.h"
#include "engine/table/shared_arrays.h"

namespace hashery::mapped {

struct Layout {
  static Layout Of(const SharedArrays& shared, std::string gpu_uuid);
  // It refuses the layout of another release, whose steps may search an index in another way.
  static absl::StatusOr<Layout> Decode(absl::string_view bytes);
  std::string Encode() const;

  // Empty for the CPU.
  std::string gpu_uuid;
  int32_t key_bytes = 0;
  IndexShape index;
  // A column's default also gives its dtype and its size.
  std::vector<table_steps::DefaultValue> columns;
  // The bytes of each piece of each of SharedArrays::arrays.
  std::vector<std::vector<int64_t>> pieces;
};

}  // namespace hashery::mapped
