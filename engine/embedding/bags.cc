#include "engine/embedding/bags.h"

#include <cstring>

#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery::embedding {
namespace {

absl::Status CheckLength(absl::string_view field, int64_t length) {
  if (length <= kMaxElements) return absl::OkStatus();
  return InvalidArgument(field, ": got ", length, ", expected at most ", kMaxElements);
}

absl::Status CheckType(absl::string_view field, const TensorView& tensor, const TensorType& type) {
  HASHERY_RETURN_IF_ERROR(WithContext(tensor.Validate(), field));
  if (tensor.type == type) return absl::OkStatus();
  return InvalidArgument(field, ": got ", tensor.type.ToString(), ", expected ", type.ToString());
}

absl::Status CheckSplitsType(const TensorView& splits) {
  HASHERY_RETURN_IF_ERROR(WithContext(splits.Validate(), "row_splits"));
  const DType dtype = splits.type.dtype;
  if ((dtype == DType::kInt64 || dtype == DType::kInt32) && splits.type.shape.size() == 1 &&
      splits.length() > 0) {
    return CheckLength("row_splits", splits.length());
  }
  return InvalidArgument("row_splits: got ", splits.type.ToString(),
                         ", expected int64[bags + 1] or int32[bags + 1]");
}

absl::StatusOr<PaddingKey> ReadPaddingKey(const TensorType& key, const TensorView& tensor) {
  HASHERY_RETURN_IF_ERROR(CheckType("padding_key", tensor, key));
  PaddingKey words{};
  if (tensor.data.size() > sizeof(words)) {
    return InvalidArgument("padding_key: got ", tensor.data.size(), " bytes, expected at most ",
                           sizeof(words), "; leave such keys out of their bags instead");
  }
  std::memcpy(words.data(), tensor.data.data(), tensor.data.size());
  return words;
}

}  // namespace

absl::Status Bags::Blame(const absl::Status& error) const {
  if (error.ok() || table_name.empty()) return error;
  return WithContext(error, absl::StrCat("table ", Quoted(table_name)));
}

absl::Status CheckVectorDtype(absl::string_view field, DType dtype) {
  if (IsFloat(dtype) && dtype != DType::kFloat64) return absl::OkStatus();
  return InvalidArgument(field, ": got ", Name(dtype), ", expected float32, float16 or bfloat16");
}

absl::StatusOr<Bags> CheckBags(const TableSpec& spec, const BagTensors& tensors) {
  const TensorView& keys = tensors.keys;
  Bags bags{.keys = keys.data.data(),
            .key_count = keys.length(),
            .bag_count = keys.length(),
            .mode = tensors.mode};
  HASHERY_ASSIGN_OR_RETURN(bags.column, spec.FindColumn(tensors.column));
  if (const absl::Status is_vector =
          CheckVectorDtype("dtype", spec.columns[bags.column].type.dtype);
      !is_vector.ok()) {
    return WithContext(is_vector, ColumnField(tensors.column));
  }
  HASHERY_RETURN_IF_ERROR(WithContext(keys.ValidateListOf(spec.key), "keys"));
  HASHERY_RETURN_IF_ERROR(CheckLength("keys", bags.key_count));
  if (const std::optional<TensorView>& splits = tensors.row_splits) {
    HASHERY_RETURN_IF_ERROR(CheckSplitsType(*splits));
    bags.row_splits = splits->data.data();
    bags.splits_dtype = splits->type.dtype;
    bags.bag_count = splits->length() - 1;
  }
  if (tensors.weights) {
    if (bags.mode == PoolMode::kMean) return InvalidArgument("weights: the mode mean takes none");
    HASHERY_RETURN_IF_ERROR(
        CheckType("weights", *tensors.weights, {DType::kFloat32, {bags.key_count}}));
    bags.weights = reinterpret_cast<const float*>(tensors.weights->data.data());
  }
  if (tensors.padding_key) {
    HASHERY_ASSIGN_OR_RETURN(bags.padding_key, ReadPaddingKey(spec.key, *tensors.padding_key));
  }
  return bags;
}

absl::Status CheckGradients(const TableSpec& spec, const Bags& bags, const TensorView& gradients) {
  HASHERY_RETURN_IF_ERROR(CheckVectorDtype("gradients", gradients.type.dtype));
  const TensorType one{gradients.type.dtype, spec.columns[bags.column].type.shape};
  return CheckType("gradients", gradients, one.Times(bags.bag_count));
}

}  // namespace hashery::embedding
