#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/durability.h"
#include "engine/core/shard.h"
#include "engine/core/tensor.h"

namespace hashery {

// The numbers of these are those of their namesakes in hashery.v1.
enum class IndexKind : uint8_t { kLinear = 1, kCuckoo, kSlab };
enum class OnConflict : uint8_t { kKeep = 1, kReplace, kAdd, kMin, kMax };
enum class OnMissing : uint8_t { kInsert = 1, kSkip, kAdmit };
enum class WhenFull : uint8_t { kRefuse = 1, kEvict };
enum class EvictBy : uint8_t { kRecency = 1, kFrequency };

// Whose memory holds a column. A GPU's steps reach the host's across the bus.
enum class Placement : uint8_t { kDevice = 1, kHost };

// The words that users type, such as "linear" and "keep".
absl::string_view Name(Placement placement);
absl::string_view Name(IndexKind index);
absl::string_view Name(OnConflict rule);
absl::string_view Name(OnMissing rule);
absl::string_view Name(WhenFull rule);
absl::string_view Name(EvictBy order);
absl::StatusOr<Placement> ParsePlacement(absl::string_view name);
absl::StatusOr<IndexKind> ParseIndexKind(absl::string_view name);
absl::StatusOr<OnConflict> ParseOnConflict(absl::string_view name);
absl::StatusOr<OnMissing> ParseOnMissing(absl::string_view name);
absl::StatusOr<WhenFull> ParseWhenFull(absl::string_view name);
absl::StatusOr<EvictBy> ParseEvictBy(absl::string_view name);

// A column's default: zero, one scalar of its dtype, or random numbers seeded by the key.
struct UniformDefault {
  double low = 0;
  double high = 1;
  uint64_t seed = 0;

  bool operator==(const UniformDefault&) const = default;
};
struct NormalDefault {
  double mean = 0;
  double stddev = 1;
  uint64_t seed = 0;

  bool operator==(const NormalDefault&) const = default;
};
using ColumnDefault = std::variant<std::monostate, Tensor, UniformDefault, NormalDefault>;

struct ColumnSpec {
  std::string name;
  TensorType type;  // Of one row's value.
  ColumnDefault default_value;
  // Whether the column came after the table was created.
  bool is_added = false;
  // Whether it holds an optimizer's state, which a read leaves out unless it names the column.
  bool is_state = false;
  // The updates that the column has had.
  int64_t steps = 0;
  Placement placement = Placement::kDevice;

  // A column stays the same one as its steps rise, and when it is moved.
  bool operator==(const ColumnSpec& other) const {
    return name == other.name && type == other.type && default_value == other.default_value &&
           is_added == other.is_added && is_state == other.is_state;
  }
};

// Checks a setting that counts rows.
absl::Status ValidateRowCount(absl::string_view field, int64_t rows);
absl::Status ValidateMemoryLimit(int64_t bytes);

// The definition of a table. proto/hashery/v1/table.proto describes each field.
struct TableSpec {
  TensorType key;
  std::vector<ColumnSpec> columns;
  IndexKind index = IndexKind::kLinear;
  int64_t capacity = 0;
  int64_t max_rows = 0;
  bool reuse_rows = true;
  WhenFull when_full = WhenFull::kRefuse;
  double ttl_seconds = 0;
  Durability durability = Durability::kSync;
  int64_t memory_limit_bytes = 0;
  Shard shard;
  bool string_keys = false;
  bool track_changes = false;
  int64_t admit_after = 1;
  int64_t max_candidates = 0;
  EvictBy evict_by = EvictBy::kRecency;

  absl::Status Validate() const;
  // The position of a column, or an error that lists the columns there are.
  absl::StatusOr<int> FindColumn(absl::string_view name) const;
  // The positions of the named columns, or without names, of all but optimizers' state.
  absl::StatusOr<std::vector<int>> SelectColumns(
      const std::optional<std::vector<std::string>>& names) const;
  // Whether the key, the columns' names and types in any order, and the shard's place are the same.
  // `other` may lack columns that were added to this table. Optimizers' state is not compared.
  bool HasSchemaOf(const TableSpec& other) const;
  // Such as "key int64, columns embedding float32[64]".
  std::string SchemaToString() const;
};

}  // namespace hashery
