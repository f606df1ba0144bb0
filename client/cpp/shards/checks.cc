#include "client/cpp/shards/checks.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "client/cpp/shards/rows.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/names.h"
#include "engine/core/shard_routing.h"

namespace hashery::internal {
namespace {

absl::Status CheckSelection(const v1::ColumnSelection& selection, const TableSpec& table) {
  const std::vector<std::string> names(selection.names().begin(), selection.names().end());
  return table.SelectColumns(names).status();
}

absl::Status CheckValues(const TensorView& values, const TensorType& expected) {
  if (values.type != expected) {
    return InvalidArgument("got ", values.type.ToString(), ", expected ", expected.ToString());
  }
  if (expected.dtype != DType::kBool) return absl::OkStatus();
  const auto highest = std::ranges::max_element(values.data);
  if (highest == values.data.end() || *highest <= std::byte{1}) return absl::OkStatus();
  return InvalidArgument("got the byte ", static_cast<int>(*highest),
                         " for a bool, expected 0 or 1");
}

// `tensors` are the keys, and then the values of each of the columns.
absl::Status CheckRecords(std::span<const TensorView> tensors,
                          const google::protobuf::RepeatedPtrField<v1::ColumnValues>& columns,
                          const TableSpec& table) {
  const TensorView& keys = tensors.front();
  HASHERY_RETURN_IF_ERROR(WithContext(keys.ValidateListOf(table.key), "keys"));
  std::set<int> given;
  for (int i = 0; i < columns.size(); ++i) {
    const std::string& name = columns[i].name();
    HASHERY_ASSIGN_OR_RETURN(const int column, table.FindColumn(name));
    const absl::Status status =
        CheckValues(tensors[i + 1], table.columns[column].type.Times(keys.length()));
    if (!status.ok()) return WithContext(status, ColumnField(name));
    if (!given.insert(column).second) {
      return InvalidArgument(ColumnField(name), " is given more than once");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckImportedRows(const TensorView& rows, const TensorView& keys, int shards) {
  if (rows.length() != keys.length()) {
    return InvalidArgument("got ", rows.length(), ", expected ", keys.length(),
                           ", one for each key");
  }
  const size_t key_bytes = keys.data.size() / std::max<int64_t>(keys.length(), 1);
  std::vector<int64_t> lowest(shards);
  for (int64_t i = 0; i < rows.length(); ++i) {
    const int64_t row = LoadRow(rows.data.data(), i);
    const int shard = ShardOfKey(keys.data.subspan(i * key_bytes, key_bytes), shards);
    if (row >= 0 && row % shards != shard) {
      return InvalidArgument("got ", row, " at position ", i, ", which is a row of shard ",
                             row % shards, ", for a key of shard ", shard,
                             "; rows can be kept only from a table that had ", shards,
                             " shards too, so insert the keys instead");
    }
    if (row < lowest[shard] || row >= kMaxRows * shards) {
      return InvalidArgument("got ", row, " at position ", i, ", expected ", lowest[shard], " to ",
                             kMaxRows * shards - 1, ", since each shard's rows must rise");
    }
    lowest[shard] = row + 1;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckForShards(const Request& request, const TableSpec& table, int shards) {
  const v1::Operation& operation = request.operation;
  const std::span<const TensorView> tensors = request.tensors;
  if (!request.starts_with_rows()) {
    // Of these fields, only the call's own are set.
    HASHERY_RETURN_IF_ERROR(CheckRecords(tensors, operation.insert().columns(), table));
    HASHERY_RETURN_IF_ERROR(CheckSelection(operation.insert().return_columns(), table));
    return CheckSelection(operation.find().columns(), table);
  }
  HASHERY_RETURN_IF_ERROR(WithContext(tensors[0].ValidateListOf({DType::kInt64}), "rows"));
  if (operation.has_read_rows()) return CheckSelection(operation.read_rows().columns(), table);
  const v1::ImportRowsRequest& import = operation.import_rows();
  HASHERY_RETURN_IF_ERROR(CheckRecords(tensors.subspan(1), import.batch().columns(), table));
  HASHERY_RETURN_IF_ERROR(WithContext(CheckImportedRows(tensors[0], tensors[1], shards), "rows"));
  return ValidateRowTotal("end_row", import.end_row(), shards);
}

}  // namespace hashery::internal
