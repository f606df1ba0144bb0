#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/cpp/calls/servers.h"
#include "client/cpp/shards/joiner.h"
#include "client/cpp/shards/routing.h"

namespace hashery::internal {

using Answers = std::vector<absl::StatusOr<Answer>>;

// Where a call's parts are put. A staging buffer spares a copy, where a shard has one to give.
enum class PartMemory : uint8_t { kStaging, kPrivate };

// An insert, find, erase, read of rows or import on a sharded table: an ordinary request for each
// shard that has elements, and the way back from their answers to the caller's order. Tensors on
// the GPU go through the host. Every part names the table's id, so all reach one table.
class ShardedCall {
 public:
  // Checks the request and copies its tensors. After an error, nothing has been sent.
  static absl::StatusOr<ShardedCall> Split(std::shared_ptr<const Servers> servers,
                                           std::shared_ptr<const OpenedSession> table,
                                           absl::StatusOr<Request> whole, PartMemory memory);

  // The shard of each part. There is at least one.
  const std::vector<int>& shards() const { return shards_; }
  // That of the table which the parts are meant for.
  uint64_t table_id() const { return table_id_; }

  // Sends every part at once, waits for them all, and follows a rename. It is called once.
  absl::StatusOr<Answers> Run();
  // For a caller that sends the parts itself.
  Request Part(size_t part) const { return parts_[part]; }
  // Whether the call failed only because shards belong to another table, and changed nothing.
  bool WasOvertaken(const Answers& answers) const;
  // While that is so, sends the call again to the table that has taken the name.
  absl::StatusOr<Answers> FollowRename(Answers answers);

  Joiner joiner() const {
    return {routing_, shards_, servers_->at(0).transport().private_memory(), gpu_};
  }
  // The call's result. `read` makes a part's reply of its answer.
  template <typename Result>
  Result Conclude(Result (*read)(Answer&), absl::StatusOr<Answers> outcome) const {
    if (!outcome.ok()) return Explain(outcome.status(), {});
    Answers& answers = *outcome;
    const absl::Status failure = FailureOf(answers);
    if (IsLossOfWrites(failure)) AcceptEveryShardsLoss();
    if constexpr (std::is_same_v<Result, absl::Status>) {
      return Explain(failure, answers);
    } else {
      HASHERY_RETURN_IF_ERROR(Explain(failure, answers));
      std::vector<typename Result::value_type> replies;
      for (absl::StatusOr<Answer>& answer : answers) {
        HASHERY_ASSIGN_OR_RETURN(replies.emplace_back(), read(*answer));
      }
      Result whole = joiner().Join(replies);
      HASHERY_RETURN_IF_ERROR(Explain(whole.status(), answers));
      return whole;
    }
  }

 private:
  ShardedCall(std::shared_ptr<const Servers> servers, std::shared_ptr<const OpenedSession> table,
              Request& whole);

  absl::Status MakeParts(const Request& whole, PartMemory memory);
  Answers Send() const;
  absl::Status FailureOf(const Answers& answers) const;
  // So that one crash of several servers is reported once, whichever shards later calls reach.
  void AcceptEveryShardsLoss() const;
  // Adds to the error of a write what became of each part.
  absl::Status Explain(const absl::Status& status, const Answers& answers) const;

  std::shared_ptr<const Servers> servers_;
  std::shared_ptr<const OpenedSession> table_;
  uint64_t table_id_;
  Routing routing_;
  Effect effect_;
  std::optional<Gpu> gpu_;
  std::vector<int> shards_;
  std::vector<Request> parts_;
};

}  // namespace hashery::internal
