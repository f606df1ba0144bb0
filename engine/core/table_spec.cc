#include "engine/core/table_spec.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "absl/strings/str_join.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/record_checks.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 2> kPlacementNames = {"device", "host"};
constexpr std::array<absl::string_view, 3> kIndexNames = {"linear", "cuckoo", "slab"};
constexpr std::array<absl::string_view, 5> kConflictNames = {"keep", "replace", "add", "min",
                                                             "max"};
constexpr std::array<absl::string_view, 3> kMissingNames = {"insert", "skip", "admit"};
constexpr std::array<absl::string_view, 2> kFullNames = {"refuse", "evict"};
constexpr std::array<absl::string_view, 2> kEvictionNames = {"recency", "frequency"};

absl::Status ValidateKey(const TensorType& key) {
  HASHERY_RETURN_IF_ERROR(key.CheckedBytes().status());
  const int64_t longest = key.dtype == DType::kUint8 ? kMaxKeyBytes : kMaxKeyVectorLength;
  const bool is_vector = key.shape.size() == 1 && key.shape[0] >= 1 && key.shape[0] <= longest;
  if (IsInteger(key.dtype) && (key.shape.empty() || is_vector)) return absl::OkStatus();
  return InvalidArgument("got ", key.ToString(), ", expected an integer, a vector of 1 to ",
                         kMaxKeyVectorLength, " integers, or uint8[1] to uint8[", kMaxKeyBytes,
                         "]");
}

absl::Status ValidateColumnType(const TensorType& type) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, type.CheckedBytes());
  // A request puts one more axis in front.
  if (bytes == 0 || bytes > kMaxRowBytes || type.shape.size() >= kMaxRank) {
    return InvalidArgument("got ", type.ToString(), ", expected 1 to ", kMaxRowBytes,
                           " bytes in at most ", kMaxRank - 1, " axes");
  }
  return absl::OkStatus();
}

// A random default's numbers lie within `reach` of zero.
absl::Status ValidateRandomDefault(DType dtype, double reach) {
  if (!IsFloat(dtype))
    return InvalidArgument("a random one needs a float column, not ", Name(dtype));
  constexpr double kLargestFloat16 = 65504;
  const double largest = dtype == DType::kFloat16 ? kLargestFloat16 : 1e38;
  if (reach <= largest) return absl::OkStatus();
  return InvalidArgument("its numbers reach ", reach, ", expected at most ", largest);
}

absl::Status ValidateDefault(const ColumnDefault& value, DType dtype) {
  if (const auto* constant = std::get_if<Tensor>(&value)) {
    HASHERY_RETURN_IF_ERROR(constant->view().Validate());
    if (constant->type != TensorType{dtype}) {
      return InvalidArgument("got ", constant->type.ToString(), ", expected one ", Name(dtype));
    }
    if (dtype == DType::kBool) return ValidateBools(constant->view().data);
  } else if (const auto* uniform = std::get_if<UniformDefault>(&value)) {
    if (!(uniform->low <= uniform->high)) {
      return InvalidArgument("low: got ", uniform->low, ", expected at most high, ", uniform->high);
    }
    return ValidateRandomDefault(dtype, std::max(-uniform->low, uniform->high));
  } else if (const auto* normal = std::get_if<NormalDefault>(&value)) {
    if (!(normal->stddev >= 0)) {
      return InvalidArgument("stddev: got ", normal->stddev, ", expected at least 0");
    }
    constexpr double kFarthestDeviations = 10;
    return ValidateRandomDefault(dtype,
                                 std::abs(normal->mean) + kFarthestDeviations * normal->stddev);
  }
  return absl::OkStatus();
}

absl::Status ValidateColumns(const std::vector<ColumnSpec>& columns) {
  if (columns.size() > kMaxColumns) {
    return InvalidArgument("columns: got ", columns.size(), ", expected at most ", kMaxColumns);
  }
  int64_t row_bytes = 0;
  for (const ColumnSpec& column : columns) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", column.name));
    const std::string field = ColumnField(column.name);
    if (std::ranges::count(columns, column.name, &ColumnSpec::name) > 1) {
      return InvalidArgument(field, " is defined more than once");
    }
    HASHERY_RETURN_IF_ERROR(WithContext(ValidateColumnType(column.type), field));
    HASHERY_RETURN_IF_ERROR(
        WithContext(ValidateDefault(column.default_value, column.type.dtype), field + ": default"));
    if (column.steps < 0 || column.steps > kMaxSteps) {
      return InvalidArgument(field, ": steps: got ", column.steps, ", expected 0 to ", kMaxSteps);
    }
    row_bytes += column.type.bytes();
  }
  if (row_bytes > kMaxRowBytes) {
    return InvalidArgument("columns: got ", row_bytes, " bytes a row, expected at most ",
                           kMaxRowBytes);
  }
  return absl::OkStatus();
}

absl::Status ValidateAdmission(const TableSpec& spec) {
  if (spec.admit_after < 1 || spec.admit_after > kMaxAdmitAfter) {
    return InvalidArgument("admit_after: got ", spec.admit_after, ", expected 1 to ",
                           kMaxAdmitAfter);
  }
  const int64_t most = kMaxCandidateBytes / (spec.key.bytes() + int64_t{sizeof(uint32_t)});
  if (spec.max_candidates < 0 || spec.max_candidates > most) {
    return InvalidArgument("max_candidates: got ", spec.max_candidates,
                           ", expected 0 for the default, or at most ", most, " on one server");
  }
  if (spec.max_candidates > 0 && spec.admit_after == 1) {
    return InvalidArgument("max_candidates needs an admit_after above 1");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateRowCount(absl::string_view field, int64_t rows) {
  if (rows >= 0 && rows <= kMaxRows) return absl::OkStatus();
  return InvalidArgument(field, ": got ", rows, ", expected 0 to ", kMaxRows);
}

absl::string_view Name(Placement placement) {
  return kPlacementNames.at(static_cast<int>(placement) - 1);
}
absl::string_view Name(IndexKind index) { return kIndexNames.at(static_cast<int>(index) - 1); }
absl::string_view Name(OnConflict rule) { return kConflictNames.at(static_cast<int>(rule) - 1); }
absl::string_view Name(OnMissing rule) { return kMissingNames.at(static_cast<int>(rule) - 1); }
absl::string_view Name(WhenFull rule) { return kFullNames.at(static_cast<int>(rule) - 1); }
absl::string_view Name(EvictBy order) { return kEvictionNames.at(static_cast<int>(order) - 1); }

absl::StatusOr<EvictBy> ParseEvictBy(absl::string_view name) {
  return ParseWord<EvictBy>("evict_by", kEvictionNames, name);
}

absl::StatusOr<Placement> ParsePlacement(absl::string_view name) {
  return ParseWord<Placement>("placement", kPlacementNames, name);
}

absl::StatusOr<OnMissing> ParseOnMissing(absl::string_view name) {
  return ParseWord<OnMissing>("on_missing", kMissingNames, name);
}

absl::StatusOr<WhenFull> ParseWhenFull(absl::string_view name) {
  return ParseWord<WhenFull>("when_full", kFullNames, name);
}

absl::StatusOr<IndexKind> ParseIndexKind(absl::string_view name) {
  return ParseWord<IndexKind>("index", kIndexNames, name);
}

absl::StatusOr<OnConflict> ParseOnConflict(absl::string_view name) {
  return ParseWord<OnConflict>("on_conflict", kConflictNames, name);
}

absl::Status ValidateMemoryLimit(int64_t bytes) {
  if (bytes >= 0) return absl::OkStatus();
  return InvalidArgument("memory_limit_bytes: got ", bytes, ", expected 0 for none, or more");
}

absl::Status TableSpec::Validate() const {
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateKey(key), "key"));
  if (const TensorType hash{DType::kUint8, {16}}; string_keys && key != hash) {
    return InvalidArgument("key: got ", key.ToString(), ", expected ", hash.ToString(),
                           " for string_keys");
  }
  HASHERY_RETURN_IF_ERROR(ValidateColumns(columns));
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("capacity", capacity));
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("max_rows", max_rows));
  HASHERY_RETURN_IF_ERROR(ValidateMemoryLimit(memory_limit_bytes));
  HASHERY_RETURN_IF_ERROR(shard.Validate());
  if (when_full == WhenFull::kEvict && max_rows == 0) {
    return InvalidArgument("when_full: evict needs max_rows");
  }
  if (evict_by == EvictBy::kFrequency && when_full != WhenFull::kEvict) {
    return InvalidArgument("evict_by: frequency needs when_full to be evict, and max_rows");
  }
  HASHERY_RETURN_IF_ERROR(ValidateAdmission(*this));
  if (ttl_seconds != 0 &&
      !(ttl_seconds >= kShortestTtlSeconds && ttl_seconds <= kLongestTtlSeconds)) {
    return InvalidArgument("ttl_seconds: got ", ttl_seconds, ", expected 0 for none, or ",
                           kShortestTtlSeconds, " to ", kLongestTtlSeconds);
  }
  return absl::OkStatus();
}

absl::StatusOr<int> TableSpec::FindColumn(absl::string_view name) const {
  std::vector<absl::string_view> known;
  for (const ColumnSpec& column : columns) {
    if (column.name == name) return static_cast<int>(known.size());
    known.emplace_back(column.name);
  }
  return InvalidArgument("unknown column ", Quoted(name), ": the table has ",
                         known.empty() ? "no columns" : absl::StrJoin(known, ", "));
}

absl::StatusOr<std::vector<int>> TableSpec::SelectColumns(
    const std::optional<std::vector<std::string>>& names) const {
  std::vector<int> selected;
  if (!names) {
    for (int number = 0; number < std::ssize(columns); ++number) {
      if (!columns[number].is_state) selected.push_back(number);
    }
    return selected;
  }
  for (const std::string& name : *names) {
    HASHERY_ASSIGN_OR_RETURN(const int column, FindColumn(name));
    if (std::ranges::count(selected, column) > 0) {
      return InvalidArgument(ColumnField(name), " is asked for more than once");
    }
    selected.push_back(column);
  }
  return selected;
}

bool TableSpec::HasSchemaOf(const TableSpec& other) const {
  const auto alike = [](const ColumnSpec& a, const ColumnSpec& b) {
    return a.name == b.name && a.type == b.type;
  };
  std::vector<ColumnSpec> compared = columns;
  std::erase_if(compared, [&](const ColumnSpec& column) {
    return column.is_state || (column.is_added && !other.FindColumn(column.name).ok());
  });
  std::vector<ColumnSpec> others = other.columns;
  std::erase_if(others, [](const ColumnSpec& column) { return column.is_state; });
  return key == other.key && string_keys == other.string_keys && shard.HasPlaceOf(other.shard) &&
         std::ranges::is_permutation(compared, others, alike);
}

std::string TableSpec::SchemaToString() const {
  std::string text = absl::StrCat("key ", string_keys ? "string" : key.ToString());
  if (!shard.is_whole()) text = absl::StrCat(shard.ToString(), ", ", text);
  if (columns.empty()) return absl::StrCat(text, ", no columns");
  for (absl::string_view before = ", columns "; const ColumnSpec& column : columns) {
    if (column.is_state) continue;
    absl::StrAppend(&text, std::exchange(before, ", "), column.name, " ", column.type.ToString());
  }
  return text;
}

}  // namespace hashery
