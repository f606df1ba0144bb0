#include "engine/verbs/validation.h"

#include <map>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/record_checks.h"
#include "engine/core/status.h"
#include "engine/transfer/inputs.h"

namespace hashery {

absl::Status ValidateList(absl::string_view field, const TensorView& list,
                          const TensorType& element) {
  HASHERY_RETURN_IF_ERROR(WithContext(list.ValidateListOf(element), field));
  if (list.length() <= kMaxElements) return absl::OkStatus();
  return InvalidArgument(field, ": got ", list.length(), ", expected at most ", kMaxElements);
}

absl::StatusOr<KeysAndValues> ValidateKeysAndValues(Device& device, const TableSpec& spec,
                                                    const TensorView& keys,
                                                    const std::vector<ColumnView>& columns) {
  HASHERY_RETURN_IF_ERROR(ValidateList("keys", keys, spec.key));
  std::map<int, TensorView> by_column;
  GivenColumns given(spec);
  for (const auto& [name, sent] : columns) {
    HASHERY_ASSIGN_OR_RETURN(const int column, given.Add(name));
    TensorView& values = by_column[column] = sent;
    if (values.type.dtype == DType::kBool) HASHERY_RETURN_IF_ERROR(MakeReadable(device, values));
    HASHERY_RETURN_IF_ERROR(ValidateColumnValues(spec.columns[column], values, keys.length()));
  }
  KeysAndValues checked{.arrays = {keys}};
  for (auto& [column, values] : by_column) {
    checked.columns.push_back(column);
    checked.arrays.push_back(std::move(values));
  }
  return checked;
}

}  // namespace hashery
