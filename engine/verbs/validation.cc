#include "engine/verbs/validation.h"

#include <algorithm>
#include <map>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "engine/transfer/inputs.h"

namespace hashery {
namespace {

absl::Status ValidateValues(Device& device, TensorView& values, const TensorType& expected) {
  HASHERY_RETURN_IF_ERROR(values.Validate());
  if (values.type != expected) {
    return InvalidArgument("got ", values.type.ToString(), ", expected ", expected.ToString());
  }
  if (expected.dtype != DType::kBool) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(MakeReadable(device, values));
  const auto bad = std::ranges::find_if(values.data, [](std::byte b) { return b > std::byte{1}; });
  if (bad == values.data.end()) return absl::OkStatus();
  return InvalidArgument("got the byte ", static_cast<int>(*bad), " for a bool, expected 0 or 1");
}

}  // namespace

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
  for (const ColumnView& given : columns) {
    HASHERY_ASSIGN_OR_RETURN(const int column, spec.FindColumn(given.name));
    const TensorType expected = spec.columns[column].type.Times(keys.length());
    TensorView values = given.values;
    if (const absl::Status status = ValidateValues(device, values, expected); !status.ok()) {
      return WithContext(status, ColumnField(given.name));
    }
    if (!by_column.emplace(column, std::move(values)).second) {
      return InvalidArgument(ColumnField(given.name), " is given more than once");
    }
  }
  KeysAndValues checked{.arrays = {keys}};
  for (auto& [column, values] : by_column) {
    checked.columns.push_back(column);
    checked.arrays.push_back(std::move(values));
  }
  return checked;
}

}  // namespace hashery
