#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/tensor.h"

// Row splits on the host, for a call with bags that the client has to divide.

namespace hashery::internal {

// Checks that the int64 or int32 `tensor` starts at 0, never falls, and ends at `keys`.
absl::StatusOr<std::vector<int64_t>> ReadRowSplits(const TensorView& tensor, int64_t keys);

// The row splits of a range of bags, as a tensor that owns its bytes.
TensorView RowSplitsFromZero(std::span<const int64_t> row_splits, DType dtype);

// The first bag of each part, and then the number of bags. There may be more parts than asked for,
// or fewer, by the rule in tests/golden/client-rules.txt.
std::vector<int64_t> CutBetweenBags(std::span<const int64_t> row_splits, int64_t parts);

}  // namespace hashery::internal
