#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "client/cpp/shards/routing.h"
#include "engine/core/table_spec.h"

// Pool and Update on shards. A bag's keys lie on several shards, and each of those gets the bag
// with only its own keys in it. No shard can take a mean, since none knows the bag's length, and
// none may round. So a lookup asks for float32 sums, which the client adds in the order of the
// shards, and an update gives each key its share of the mean as a weight.
// tests/golden/client-rules.txt has cases.

namespace hashery::internal {

// For an update, whose tensors are on the host: refuses what only some of the shards would.
absl::Status CheckGradients(const Request& update, const TableSpec& table);

class ShardedBags {
 public:
  // `whole` has row splits, and its tensors are on the host. It is changed to ask for sums.
  static absl::StatusOr<ShardedBags> Split(Request& whole, const Routing& routing,
                                           const TableSpec& table);

  // A shard gets only the bags in which it has keys.
  int64_t CountOf(int shard) const { return std::ssize(shares_[shard].bags); }
  TensorView RowSplitsOf(int shard, DType dtype) const;
  // Copies the entries of the shard's bags, which have `width` bytes each.
  void Gather(int shard, const std::byte* whole, int64_t width, std::byte* part) const;

  // The result of a lookup, from the answers of `shards`.
  absl::StatusOr<SharedTensor> Join(std::span<const Answer> answers, std::span<const int> shards,
                                    const TableSpec& table, BufferPool& pool) const;

 private:
  struct Share {
    std::vector<int64_t> bags;  // Their numbers in the whole call.
    std::vector<int64_t> row_splits;
  };

  ShardedBags(std::span<const int64_t> row_splits, const Routing& routing);

  int64_t count_;
  std::vector<Share> shares_;
  std::vector<float> divisors_;  // For each bag of a mean.
  // As a lookup asked.
  std::string column_;
  std::optional<DType> result_dtype_;
};

}  // namespace hashery::internal
