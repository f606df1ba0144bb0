#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "client/cpp/tensors.h"
#include "engine/core/dtype.h"
#include "engine/core/embedding.h"

// What Pool and Update take and give. proto/hashery/v1/embedding.proto describes each field.
//
//   const Bags bags{.row_splits = splits, .mode = PoolMode::kMean};
//   HASHERY_ASSIGN_OR_RETURN(const PoolReply pooled, tags.Pool(ids, bags, {.insert = true}));
//   HASHERY_RETURN_IF_ERROR(tags.Update(ids, gradients, Adagrad{.lr = 0.01}, bags).status());

namespace hashery {

// How a call's n keys make b bags. Left empty, each key is a bag of its own.
struct Bags {
  // int64[b + 1] or int32[b + 1]: where each bag starts, and then n.
  std::optional<TensorInput> row_splits;
  // float32[n]: a factor for each key's vector. kMean takes none.
  std::optional<TensorInput> weights;
  PoolMode mode = PoolMode::kSum;
  // One key, or a list of one, on the host. It is treated as if it were not in its bag.
  std::optional<TensorInput> padding_key;
};

struct PoolOptions {
  std::string column{kEmbeddingColumn};
  // Adds the keys that are absent, with their defaults. This makes the call a write.
  bool insert = false;
  // float32, float16 or bfloat16. Left out, the column's dtype.
  std::optional<DType> result_dtype;
  // As in WriteOptions.
  bool allow_split = false;
  CUstream_st* stream = nullptr;
};

struct UpdateOptions {
  std::string column{kEmbeddingColumn};
  // Multiplies each key's summed gradient.
  double gradient_scale = 1;
  CUstream_st* stream = nullptr;  // As in ReadOptions.
};

struct PoolReply {
  SharedTensor values;  // [b], followed by the column's shape. An empty bag has zeros.
};

struct UpdateReply {
  int64_t updated = 0;  // The number of distinct keys that were present.
};

}  // namespace hashery
