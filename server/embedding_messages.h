#pragma once

// Between the messages of EmbeddingService and its verbs, as table_messages.h is for TableService.

#include "engine/verbs/table/pool.h"
#include "engine/verbs/table/update.h"
#include "proto/convert.h"
#include "server/tensors.h"

namespace hashery {

template <typename Message>
absl::StatusOr<embedding::BagTensors> ReadBags(const Message& message, ReadTensor read) {
  embedding::BagTensors bags;
  HASHERY_ASSIGN_OR_RETURN(bags.keys, WithContext(read(message.keys()), "keys"));
  if (message.has_row_splits()) {
    HASHERY_ASSIGN_OR_RETURN(bags.row_splits,
                             WithContext(read(message.row_splits()), "row_splits"));
  }
  if (message.has_weights()) {
    HASHERY_ASSIGN_OR_RETURN(bags.weights, WithContext(read(message.weights()), "weights"));
  }
  if (message.has_padding_key()) {
    HASHERY_ASSIGN_OR_RETURN(bags.padding_key,
                             WithContext(read(message.padding_key()), "padding_key"));
  }
  if (!message.column().empty()) bags.column = message.column();
  HASHERY_ASSIGN_OR_RETURN(bags.mode, FromProto(message.mode()));
  return bags;
}

inline absl::StatusOr<verbs::Pool> ReadVerb(const v1::PoolRequest& message, ReadTensor read) {
  verbs::Pool pool{.insert = message.insert()};
  HASHERY_ASSIGN_OR_RETURN(pool.tensors, ReadBags(message, read));
  if (message.result_dtype() != v1::DTYPE_UNSPECIFIED) {
    HASHERY_ASSIGN_OR_RETURN(pool.result_dtype,
                             WithContext(FromProto(message.result_dtype()), "result_dtype"));
  }
  return pool;
}

inline absl::StatusOr<verbs::Update> ReadVerb(const v1::UpdateRequest& message, ReadTensor read) {
  verbs::Update update;
  HASHERY_ASSIGN_OR_RETURN(update.tensors, ReadBags(message, read));
  HASHERY_ASSIGN_OR_RETURN(update.gradients, WithContext(read(message.gradients()), "gradients"));
  HASHERY_ASSIGN_OR_RETURN(update.rule, FromProto(message.rule()));
  if (message.has_gradient_scale()) update.gradient_scale = message.gradient_scale();
  return update;
}

inline void WriteReply(const TensorView& values, v1::PoolResponse* reply, ReplyTensors& tensors) {
  tensors.push_back({reply->mutable_values(), values});
}

inline void WriteReply(const verbs::Update::Result& result, v1::UpdateResponse* reply,
                       ReplyTensors& /*tensors*/) {
  reply->set_updated(result.updated);
}

}  // namespace hashery
