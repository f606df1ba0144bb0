#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/core/embedding.h"
#include "engine/library/spans.h"

// What Pool and Update take. Their vectors are a column of float32, float16 or bfloat16, and
// docs/embeddings.md defines the sums and the rules.

namespace hashery::engine {

// How a call's n keys make b bags. Left empty, each key is a bag of its own.
struct Bags {
  // b + 1 of int64 or int32: where each bag starts, and then n.
  std::optional<ConstSpan> row_splits{};
  // A factor for each key's vector. kMean takes none.
  std::optional<std::span<const float>> weights{};
  PoolMode mode = PoolMode::kSum;
  // One key, in host memory, that is treated as if it were not in its bag.
  std::optional<ConstSpan> padding_key{};
};

struct PoolArgs {
  ConstSpan keys{};
  Bags bags{};
  std::string column{kEmbeddingColumn};
  // Adds the keys that are absent. They count as the column's default either way.
  bool insert = false;

  // A vector for each bag, in any of the three dtypes.
  MutableSpan values{};
};

struct UpdateArgs {
  ConstSpan keys{};
  Bags bags{};
  std::string column{kEmbeddingColumn};
  // A vector for each bag, in any of the three dtypes.
  ConstSpan gradients{};
  UpdateRule rule{};
  // Multiplies each key's summed gradient.
  double gradient_scale = 1;
};

}  // namespace hashery::engine
