#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "client/formats/arrays/array_archive.h"
#include "engine/core/table_spec.h"

// What an exported file says of its table, beside the rows. docs/files.md lists the entries.

namespace hashery::formats {

struct TableDefinition {
  TableSpec spec;  // Of the whole table.
  int64_t end_row = 0;
  int shards = 1;

  absl::Status Validate() const;
};

Metadata ToMetadata(const TableDefinition& definition);
// Nothing if the metadata is not that of an export.
absl::StatusOr<std::optional<TableDefinition>> FromMetadata(const Metadata& metadata);

}  // namespace hashery::formats
