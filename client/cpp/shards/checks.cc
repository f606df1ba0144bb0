// CheckForShards.

#include <string>
#include <vector>

#include "client/cpp/shards/sharded_call.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/record_checks.h"

namespace hashery::internal {

absl::Status CheckForShards(Request& request, const TableSpec& table, int shards) {
  const TensorSlots slots = TensorsOf(request.operation);
  const TensorView* rows = nullptr;
  const TensorView* keys = nullptr;
  GivenColumns given(table);
  for (size_t i = 0; i < slots.size(); ++i) {
    const TensorView& tensor = request.tensors[i];
    if (slots[i].field->content == v1::FieldTraits::ROWS) {
      HASHERY_RETURN_IF_ERROR(WithContext(tensor.ValidateListOf({DType::kInt64}), "rows"));
      rows = &tensor;
    } else if (slots[i].field->content == v1::FieldTraits::KEYS) {
      HASHERY_RETURN_IF_ERROR(WithContext(tensor.ValidateListOf(table.key), "keys"));
      keys = &tensor;
    } else if (const v1::ColumnValues* values = slots[i].column()) {
      HASHERY_ASSIGN_OR_RETURN(const int column, given.Add(values->name()));
      const int64_t count = keys != nullptr ? keys->length() : request.length();
      HASHERY_RETURN_IF_ERROR(ValidateColumnValues(table.columns[column], tensor, count));
    }
  }
  if (rows != nullptr && keys != nullptr) {
    HASHERY_RETURN_IF_ERROR(ValidateImportedRows(*rows, *keys, shards));
  }
  HASHERY_RETURN_IF_ERROR(request.CheckLengths());

  const google::protobuf::Message& message = RequestIn(request.operation);
  for (const Declaration::Field field : request.declared().selections) {
    const auto& names =
        static_cast<const v1::ColumnSelection&>(message.GetReflection()->GetMessage(message, field))
            .names();
    HASHERY_RETURN_IF_ERROR(
        table.SelectColumns(std::vector<std::string>(names.begin(), names.end())).status());
  }
  return ValidateRowTotal("end_row", request.end_row(), shards);
}

}  // namespace hashery::internal
