#include <string>
#include <utility>

#include "client/cpp/calls/data_calls.h"
#include "engine/core/internal/names.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

absl::Status SetPaddingKey(TensorView key, const TableSpec& table, v1::Tensor* field) {
  HASHERY_RETURN_IF_ERROR(key.Validate());
  if (key.memory == Memory::kGpu) return InvalidArgument("got it on the GPU, expected on the host");
  if (key.type == table.key.Times(1)) key.type = table.key;
  ToProto(key, field);
  return absl::OkStatus();
}

// The fields that a lookup and an update have in common.
template <typename Message>
absl::Status AddBags(const OpenedSession& table, const TensorInput& keys, const Bags& bags,
                     const std::string& column, Request& request, Message& message) {
  const TableSpec& spec = table.table();
  HASHERY_RETURN_IF_ERROR(ValidateName("column name", column));
  message.set_name(table.name());
  message.set_column(column);
  message.set_mode(ToProto(bags.mode));
  HASHERY_RETURN_IF_ERROR(AddKeys(keys, spec, request, message.mutable_keys()));
  if (bags.row_splits) {
    HASHERY_RETURN_IF_ERROR(
        request.AddRowSplits(bags.row_splits->view(), message.mutable_row_splits()));
  }
  if (bags.weights) {
    HASHERY_RETURN_IF_ERROR(request.Add("weights",
                                        FlatLikeKeys(bags.weights->view(), keys.view(), spec),
                                        message.mutable_weights()));
  }
  if (!bags.padding_key) return absl::OkStatus();
  return WithContext(SetPaddingKey(bags.padding_key->view(), spec, message.mutable_padding_key()),
                     "padding_key");
}

}  // namespace

CallFor<PoolReply> PoolCall(const OpenedSession& table, const TensorInput& keys, const Bags& bags,
                            const PoolOptions& options) {
  Request request{.stream = options.stream,
                  .allow_split = options.allow_split,
                  .expectation = table.expectation()};
  v1::PoolRequest& pool = *request.operation.mutable_pool();
  HASHERY_RETURN_IF_ERROR(AddBags(table, keys, bags, options.column, request, pool));
  pool.set_insert(options.insert);
  if (options.result_dtype) pool.set_result_dtype(static_cast<v1::DType>(*options.result_dtype));
  // The server refuses a column that it does not know.
  const TableSpec& spec = table.table();
  const absl::StatusOr<int> column = spec.FindColumn(options.column);
  TensorType vector = column.ok() ? spec.columns[*column].type : TensorType();
  vector.dtype = options.result_dtype.value_or(vector.dtype);
  request.ExpectReply({vector.bytes()});
  return {std::move(request), ReadPooled};
}

absl::StatusOr<PoolReply> ReadPooled(Answer& answer) {
  return PoolReply{answer.Take(answer.outcome.pool().values())};
}

CallFor<UpdateReply> UpdateCall(const OpenedSession& table, const TensorInput& keys,
                                const TensorInput& gradients, const UpdateRule& rule,
                                const Bags& bags, const UpdateOptions& options) {
  HASHERY_RETURN_IF_ERROR(Validate(rule));
  Request request{.stream = options.stream, .expectation = table.expectation()};
  v1::UpdateRequest& update = *request.operation.mutable_update();
  HASHERY_RETURN_IF_ERROR(AddBags(table, keys, bags, options.column, request, update));
  HASHERY_RETURN_IF_ERROR(
      request.Add("gradients",
                  bags.row_splits ? gradients.view()
                                  : FlatLikeKeys(gradients.view(), keys.view(), table.table()),
                  update.mutable_gradients()));
  ToProto(rule, update.mutable_rule());
  update.set_gradient_scale(options.gradient_scale);
  return {std::move(request), ReadUpdated};
}

absl::StatusOr<UpdateReply> ReadUpdated(Answer& answer) {
  return UpdateReply{answer.outcome.update().updated()};
}

}  // namespace hashery::internal
