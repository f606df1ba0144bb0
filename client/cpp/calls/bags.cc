#include "client/cpp/calls/bags.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "client/cpp/tensors.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/status.h"

namespace hashery::internal {
namespace {

template <typename Split>
std::vector<int64_t> WidenedSplits(const TensorView& tensor) {
  std::vector<int64_t> splits(tensor.length());
  for (size_t i = 0; i < splits.size(); ++i) {
    Split split = 0;
    std::memcpy(&split, &tensor.data[i * sizeof(split)], sizeof(split));
    splits[i] = split;
  }
  return splits;
}

template <typename Split>
TensorView SplitsFromZero(std::span<const int64_t> row_splits) {
  std::vector<Split> splits(row_splits.size());
  std::ranges::transform(row_splits, splits.begin(),
                         [&](int64_t split) { return static_cast<Split>(split - row_splits[0]); });
  return TensorInput(std::move(splits)).view();
}

}  // namespace

absl::StatusOr<std::vector<int64_t>> ReadRowSplits(const TensorView& tensor, int64_t keys) {
  std::vector<int64_t> splits = tensor.type.dtype == DType::kInt32 ? WidenedSplits<int32_t>(tensor)
                                                                   : WidenedSplits<int64_t>(tensor);
  if (splits.front() != 0) {
    return InvalidArgument("row_splits: got ", splits.front(), " at the start, expected 0");
  }
  if (const auto fall = std::ranges::is_sorted_until(splits); fall != splits.end()) {
    return InvalidArgument("row_splits: got ", *fall, " at position ", fall - splits.begin(),
                           ", expected at least the ", fall[-1], " before it");
  }
  if (splits.back() != keys) {
    return InvalidArgument("row_splits: got ", splits.back(), " at the end, expected ", keys,
                           ", the number of keys");
  }
  return splits;
}

TensorView RowSplitsFromZero(std::span<const int64_t> row_splits, DType dtype) {
  return dtype == DType::kInt32 ? SplitsFromZero<int32_t>(row_splits)
                                : SplitsFromZero<int64_t>(row_splits);
}

std::vector<int64_t> CutBetweenBags(std::span<const int64_t> row_splits, int64_t parts) {
  const int64_t bags = std::ssize(row_splits) - 1;
  const int64_t most_bags = CeilDiv(bags, parts);
  const int64_t most_keys = CeilDiv(row_splits.back(), parts);
  std::vector<int64_t> cuts = {0};
  for (int64_t first = 0; first < bags; first = cuts.back()) {
    const auto ends = row_splits.subspan(first + 1, std::min(most_bags, bags - first));
    const int64_t fitting =
        std::ranges::upper_bound(ends, row_splits[first] + most_keys) - ends.begin();
    cuts.push_back(first + std::max<int64_t>(fitting, 1));
  }
  return cuts;
}

}  // namespace hashery::internal
