#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/tensor.h"

namespace hashery {

// The numbers of these two are those of their namesakes in hashery.v1.
enum class IndexKind : uint8_t { kLinear = 1 };
enum class OnConflict : uint8_t { kKeep = 1, kReplace };

// The words that users type, such as "linear" and "keep".
absl::string_view Name(IndexKind index);
absl::string_view Name(OnConflict rule);
absl::StatusOr<IndexKind> ParseIndexKind(absl::string_view name);
absl::StatusOr<OnConflict> ParseOnConflict(absl::string_view name);

struct ColumnSpec {
  std::string name;
  TensorType type;  // Of one row's value.

  bool operator==(const ColumnSpec&) const = default;
};

// The definition of a table. proto/hashery/v1/table.proto describes each field.
struct TableSpec {
  TensorType key;
  std::vector<ColumnSpec> columns;
  IndexKind index = IndexKind::kLinear;
  int64_t capacity = 0;
  int64_t max_rows = 0;

  absl::Status Validate() const;
  // The position of a column, or an error that lists the columns there are.
  absl::StatusOr<int> FindColumn(absl::string_view name) const;
  // Whether the key and the columns are the same, the columns in any order.
  bool HasSchemaOf(const TableSpec& other) const;
  // Such as "key int64, columns embedding float32[64]".
  std::string SchemaToString() const;
};

}  // namespace hashery
