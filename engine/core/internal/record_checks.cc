#include "engine/core/internal/record_checks.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/core/internal/names.h"
#include "engine/core/shard_routing.h"

namespace hashery {

absl::StatusOr<int> GivenColumns::Add(absl::string_view name) {
  HASHERY_ASSIGN_OR_RETURN(const int column, spec_.FindColumn(name));
  if (given_.test(column)) return InvalidArgument(ColumnField(name), " is given more than once");
  given_.set(column);
  return column;
}

absl::Status ValidateBools(std::span<const std::byte> bytes) {
  const auto bad = std::ranges::find_if(bytes, [](std::byte each) { return each > std::byte{1}; });
  if (bad == bytes.end()) return absl::OkStatus();
  return InvalidArgument("got the byte ", static_cast<int>(*bad), " for a bool, expected 0 or 1");
}

absl::Status ValidateColumnValues(const ColumnSpec& column, const TensorView& values,
                                  int64_t count) {
  const TensorType expected = column.type.Times(count);
  absl::Status status = values.Validate();
  if (status.ok() && values.type != expected) {
    status = InvalidArgument("got ", values.type.ToString(), ", expected ", expected.ToString());
  }
  if (status.ok() && expected.dtype == DType::kBool) status = ValidateBools(values.data);
  return status.ok() ? status : WithContext(status, ColumnField(column.name));
}

absl::Status ValidateImportedRows(const TensorView& rows, const TensorView& keys, int shards) {
  const int64_t count = rows.length();
  if (count != keys.length()) {
    return InvalidArgument("rows: got ", count, ", expected ", keys.length(), ", one for each key");
  }
  const size_t key_bytes = keys.data.size() / std::max<int64_t>(count, 1);
  std::vector<int64_t> lowest(shards);
  for (int64_t i = 0; i < count; ++i) {
    int64_t row = 0;
    std::memcpy(&row, &rows.data[i * sizeof(row)], sizeof(row));
    const int shard =
        shards == 1 ? 0 : ShardOfKey(keys.data.subspan(i * key_bytes, key_bytes), shards);
    if (shards > 1 && row >= 0 && row % shards != shard) {
      return InvalidArgument("rows: got ", row, " at position ", i, ", which is a row of shard ",
                             row % shards, ", for a key of shard ", shard,
                             "; rows can be kept only from a table that had ", shards,
                             " shards too, so insert the keys instead");
    }
    if (row < lowest[shard] || row >= kMaxRows * shards) {
      return InvalidArgument("rows: got ", row, " at position ", i, ", expected ", lowest[shard],
                             " to ", kMaxRows * shards - 1, ", since ",
                             shards > 1 ? "each shard's " : "", "rows must rise");
    }
    lowest[shard] = row + 1;
  }
  return absl::OkStatus();
}

}  // namespace hashery
