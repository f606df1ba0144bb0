#include "client/cpp/shards/checks.h"

#include <string>
#include <vector>

#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/record_checks.h"

namespace hashery::internal {
namespace {

absl::Status CheckSelection(const v1::ColumnSelection& selection, const TableSpec& table) {
  const std::vector<std::string> names(selection.names().begin(), selection.names().end());
  return table.SelectColumns(names).status();
}

// `tensors` are the keys, and then the values of each of the columns.
absl::Status CheckRecords(std::span<const TensorView> tensors,
                          const google::protobuf::RepeatedPtrField<v1::ColumnValues>& columns,
                          const TableSpec& table) {
  const TensorView& keys = tensors.front();
  HASHERY_RETURN_IF_ERROR(WithContext(keys.ValidateListOf(table.key), "keys"));
  GivenColumns given(table);
  for (int i = 0; i < columns.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(const int column, given.Add(columns[i].name()));
    HASHERY_RETURN_IF_ERROR(
        ValidateColumnValues(table.columns[column], tensors[i + 1], keys.length()));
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
  HASHERY_RETURN_IF_ERROR(ValidateImportedRows(tensors[0], tensors[1], shards));
  return ValidateRowTotal("end_row", import.end_row(), shards);
}

}  // namespace hashery::internal
