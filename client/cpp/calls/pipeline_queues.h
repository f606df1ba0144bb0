#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/calls/call_queue.h"
#include "client/cpp/shards/sharded_call.h"

namespace hashery::internal {

// The calls of one Pipeline, with a queue for each server. Each shard goes through its parts at its
// own pace, and the futures still become ready in the order of submission. Thread-safe.
//
// A call that a rename has overtaken is sent again when its turn to become ready comes. The calls
// behind it name the same table, so they were overtaken too, and follow in their order.
class PipelineQueues : public std::enable_shared_from_this<PipelineQueues> {
 public:
  explicit PipelineQueues(std::shared_ptr<const Servers> servers);

  // A call on a table, whose handle has `origin`.
  template <typename Result>
  Future<Result> Submit(const Servers& origin, const std::shared_ptr<const OpenedSession>& table,
                        DataCall<Result> call) {
    if (!origin.AreThoseOf(*servers_)) call.request = ForeignHandle();
    if (!servers_->is_sharded()) return queues_.front()->Submit(std::move(call));
    // Asking a server for a staging buffer would make the caller wait for it.
    absl::StatusOr<ShardedCall> split =
        ShardedCall::Split(servers_, table, std::move(call.request), PartMemory::kPrivate);
    if (!split.ok()) return SubmitToAny(DataCall<Result>{split.status(), call.read});
    std::vector<Part> parts;
    for (const int shard : split->shards()) parts.push_back({shard, split->Part(parts.size())});
    const Target target{table->name(), split->table_id()};
    const auto promise = std::make_shared<std::promise<Result>>();
    Future future(promise->get_future());
    Push(std::move(parts), target,
         [promise, read = call.read,
          split = std::make_shared<ShardedCall>(*std::move(split))](Answers answers) -> MakeReady {
           if (!split->WasOvertaken(answers)) {
             return Fulfilment(promise, split->Conclude(read, std::move(answers)));
           }
           return [promise, read, again = split,
                   first = std::make_shared<Answers>(std::move(answers))]() mutable {
             Result result = again->Conclude(read, again->FollowRename(std::move(*first)));
             // The caller may free its stream as soon as it has the result.
             again.reset();
             promise->set_value(std::move(result));
           };
         });
    return future;
  }

  // A call on a grid, whose handle has `origin`.
  template <typename Result>
  Future<Result> Submit(const Connection& origin, DataCall<Result> call) {
    if (servers_->is_sharded() || &origin.transport() != &servers_->at(0).transport()) {
      call.request = ForeignHandle();
    }
    return SubmitToAny(std::move(call));
  }

  // A call that any server can take.
  template <typename Result>
  Future<Result> SubmitToAny(DataCall<Result> call) {
    if (!servers_->is_sharded()) return queues_.front()->Submit(std::move(call));
    if (!call.request.ok()) {
      return SubmitParts<Result>(
          {}, [refusal = call.request.status()](const Answers&) { return Result(refusal); });
    }
    const int shard = servers_->TakeTurn();
    return SubmitParts<Result>({{shard, *std::move(call.request)}},
                               [servers = servers_, shard, read = call.read](Answers answers) {
                                 absl::StatusOr<Answer>& answer = answers.front();
                                 if (answer.ok()) return read(*answer);
                                 return Result(servers->Blame(shard, answer.status()));
                               });
  }

 private:
  struct Part {
    int shard;
    Request request;
  };
  // The table that a call is meant for, if any.
  struct Target {
    std::string name;
    uint64_t table_id = 0;
  };
  using MakeReady = std::function<void()>;
  using Conclude = std::function<MakeReady(Answers)>;
  struct Call;
  struct Unfinished {
    std::mutex mutex;
    std::condition_variable shortened;
    std::deque<std::shared_ptr<Call>> calls ABSL_GUARDED_BY(mutex);
  };

  static absl::Status ForeignHandle() {
    return InvalidArgument("got a handle of another Client, expected the pipeline's");
  }

  // `join` makes the result of the parts' answers.
  template <typename Result>
  Future<Result> SubmitParts(std::vector<Part> parts, std::function<Result(Answers)> join) {
    const auto promise = std::make_shared<std::promise<Result>>();
    Future future(promise->get_future());
    Push(std::move(parts), {}, [promise, join = std::move(join)](Answers answers) {
      return Fulfilment(promise, join(std::move(answers)));
    });
    return future;
  }

  template <typename Result>
  static MakeReady Fulfilment(std::shared_ptr<std::promise<Result>> promise, Result result) {
    return [promise = std::move(promise), result = std::move(result)]() mutable {
      promise->set_value(std::move(result));
    };
  }

  // It first waits for any calls that are meant for another table of the same name.
  void Push(std::vector<Part> parts, const Target& target, Conclude conclude);
  // Once the call has every answer.
  void Finish(Call& call) const;

  const std::shared_ptr<const Servers> servers_;
  std::vector<std::shared_ptr<CallQueue>> queues_;
  const PerProcess<Unfinished> unfinished_;
};

}  // namespace hashery::internal
