#include "engine/core/table_spec.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/str_join.h"
#include "engine/core/limits.h"
#include "engine/core/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 1> kIndexNames = {"linear"};
constexpr std::array<absl::string_view, 2> kConflictNames = {"keep", "replace"};

template <typename Enum>
absl::StatusOr<Enum> ParseWord(absl::string_view field, std::span<const absl::string_view> names,
                               absl::string_view name) {
  const auto match = std::find(names.begin(), names.end(), name);
  if (match != names.end()) return static_cast<Enum>(match - names.begin() + 1);
  return InvalidArgument(field, ": got ", Quoted(name), ", expected one of ",
                         absl::StrJoin(names, ", "));
}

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
    row_bytes += column.type.bytes();
  }
  if (row_bytes > kMaxRowBytes) {
    return InvalidArgument("columns: got ", row_bytes, " bytes a row, expected at most ",
                           kMaxRowBytes);
  }
  return absl::OkStatus();
}

absl::Status ValidateRowCount(absl::string_view field, int64_t rows) {
  if (rows >= 0 && rows <= kMaxRows) return absl::OkStatus();
  return InvalidArgument(field, ": got ", rows, ", expected 0 to ", kMaxRows);
}

}  // namespace

absl::string_view Name(IndexKind index) { return kIndexNames.at(static_cast<int>(index) - 1); }
absl::string_view Name(OnConflict rule) { return kConflictNames.at(static_cast<int>(rule) - 1); }

absl::StatusOr<IndexKind> ParseIndexKind(absl::string_view name) {
  return ParseWord<IndexKind>("index", kIndexNames, name);
}

absl::StatusOr<OnConflict> ParseOnConflict(absl::string_view name) {
  return ParseWord<OnConflict>("on_conflict", kConflictNames, name);
}

absl::Status TableSpec::Validate() const {
  HASHERY_RETURN_IF_ERROR(WithContext(ValidateKey(key), "key"));
  HASHERY_RETURN_IF_ERROR(ValidateColumns(columns));
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("capacity", capacity));
  return ValidateRowCount("max_rows", max_rows);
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

bool TableSpec::HasSchemaOf(const TableSpec& other) const {
  return key == other.key && std::ranges::is_permutation(columns, other.columns);
}

std::string TableSpec::SchemaToString() const {
  std::string text = absl::StrCat("key ", key.ToString());
  if (columns.empty()) return absl::StrCat(text, ", no columns");
  for (const ColumnSpec& column : columns) {
    absl::StrAppend(&text, &column == columns.data() ? ", columns " : ", ", column.name, " ",
                    column.type.ToString());
  }
  return text;
}

}  // namespace hashery
