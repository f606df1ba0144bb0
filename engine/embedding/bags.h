#pragma once

// The keys of one lookup or update, and how they fall into bags. proto/hashery/v1/embedding.proto
// describes each field.

#include <array>
#include <optional>
#include <string>

#include "engine/core/embedding.h"
#include "engine/table/table.h"

namespace hashery::embedding {

// As a caller gives them. Only the padding key must be in host memory.
struct BagTensors {
  TensorView keys;
  std::optional<TensorView> row_splits;
  std::optional<TensorView> weights;
  std::optional<TensorView> padding_key;
  std::string column{kEmbeddingColumn};
  PoolMode mode = PoolMode::kSum;
};

// A key's bytes, and then zeros.
using PaddingKey = std::array<uint64_t, 2>;

// As steps read them. The arrays are in device memory, each aligned to its dtype. Another process
// may rewrite them meanwhile, which can spoil only that process's own numbers.
struct Bags {
  // Starts an error with the table's name, if it has one.
  absl::Status Blame(const absl::Status& error) const;

  Table* table = nullptr;
  absl::string_view table_name;
  int column = 0;
  const void* keys = nullptr;
  int64_t key_count = 0;
  const void* row_splits = nullptr;  // Null if each key is a bag.
  DType splits_dtype = DType::kInt64;
  int64_t bag_count = 0;
  const float* weights = nullptr;
  PoolMode mode = PoolMode::kSum;
  std::optional<PaddingKey> padding_key;
};

// Checks dtypes and shapes. The result points at the tensors' elements, and has no table yet.
absl::StatusOr<Bags> CheckBags(const TableSpec& spec, const BagTensors& tensors);
// Checks that a column, a result or a gradient has one of the three dtypes that vectors may have.
absl::Status CheckVectorDtype(absl::string_view field, DType dtype);
absl::Status CheckGradients(const TableSpec& spec, const Bags& bags, const TensorView& gradients);

}  // namespace hashery::embedding
