#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/calls/servers.h"
#include "client/cpp/calls/sessions.h"
#include "client/cpp/shards/gpu_routing.h"
#include "client/cpp/shards/routing.h"
#include "client/cpp/shards/sharded_bags.h"

namespace hashery::internal {

using Answers = std::vector<absl::StatusOr<Answer>>;

// Refuses what the shards would, before any has applied its part, and in the terms of the whole
// call. Bools, gradients and imported rows must be on the host.
absl::Status CheckForShards(Request& request, const TableSpec& table, int shards);

// Where a call's parts are put. A staging buffer spares a copy, where a shard has one to give.
enum class PartMemory : uint8_t { kStaging, kPrivate };

// A call whose route is BY_KEY or BY_ROW: an ordinary request for each shard that has elements, and
// the way back from their answers to the caller's order. Every part names the table's id, so all
// reach one table. Tensors on the GPU stay there, unless the host has to read them.
class ShardedCall {
 public:
  // Checks the request and copies its tensors. After an error, nothing has been sent.
  static absl::StatusOr<ShardedCall> Split(SharedServers servers, SharedSession table,
                                           Request whole, PartMemory memory);

  // The shard of each part. There is at least one.
  const std::vector<int>& shards() const { return shards_; }
  // That of the table which the parts are meant for.
  uint64_t table_id() const { return table_id_; }

  // Sends every part at once, and concludes.
  absl::StatusOr<Answer> Run() { return Conclude(Send()); }
  // For a caller that sends the parts itself.
  Request Part(size_t part) const { return parts_[part]; }
  // Whether the call failed only because shards belong to another table, and changed nothing.
  bool WasOvertaken(const Answers& answers) const;
  // Makes the call's answer of the parts' answers, once. If the call was overtaken, this first
  // sends it again, to the table that has taken the name.
  absl::StatusOr<Answer> Conclude(Answers answers);
  // For a write that every shard has refused: aims the parts at the table that has the name now.
  // Returns whether that is another one.
  absl::StatusOr<bool> AimAtSuccessor();

 private:
  ShardedCall(SharedServers servers, SharedSession table, const Request& whole);

  absl::Status Route(const Request& whole, bool is_on_gpu);
  int64_t LengthOf(int shard) const;
  // The first axis of one of the whole call's tensors, in a shard's part.
  int64_t LengthIn(int shard, const TensorSlot& slot, bool is_row_splits) const;
  absl::Status MakeParts(Request& whole, PartMemory memory);
  Answers Send() const;
  absl::StatusOr<SharedTensor> JoinTensor(std::vector<Answer>& answers, size_t index) const;
  absl::StatusOr<Answer> Join(std::vector<Answer> answers) const;
  absl::Status FollowRename(Answers& answers);
  // Returns whether the held table is another than the parts were meant for.
  bool AimAt(const std::vector<Hold>& holds);
  // So that one crash of several servers is reported once, whichever shards later calls reach.
  void AcceptEveryShardsLoss() const;

  SharedServers servers_;
  SharedSession table_;
  uint64_t table_id_;
  // One of these two.
  std::optional<Routing> routing_;
  std::optional<GpuRouting> gpu_routing_;
  std::optional<ShardedBags> bags_;  // If the call has row splits.
  Effect effect_;
  std::optional<Gpu> gpu_;
  std::vector<int> shards_;
  std::vector<Request> parts_;
};

}  // namespace hashery::internal
