#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "client/cpp/calls/dispatch.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// Makes a Future ready.
using Fulfil = std::function<void(absl::StatusOr<Answer>)>;

class CallQueue;

// The calls of one Pipeline, with a queue for each server. Each shard goes through its parts at its
// own pace, and the futures still become ready in the order of submission. Thread-safe.
//
// A call that a rename has overtaken is sent again when its turn to become ready comes. The calls
// behind it name the same table, so they were overtaken too, and follow in their order.
class PipelineQueues : public std::enable_shared_from_this<PipelineQueues> {
 public:
  explicit PipelineQueues(std::shared_ptr<const Servers> servers);

  const SharedServers& servers() const { return servers_; }

  // `origin` and `session` are those of the handle that the call is for.
  template <typename Result>
  Future<Result> Submit(const Servers& origin, const SharedSession& session,
                        DataCall<Result> call) {
    const auto promise = std::make_shared<std::promise<Result>>();
    Future future(promise->get_future());
    Push(origin, session, std::move(call.request),
         [promise, read = call.read](absl::StatusOr<Answer> answer) {
           promise->set_value(answer.ok() ? answer->ReadWith(read) : Result(answer.status()));
         });
    return future;
  }

  // Runs any blocking call in its turn, while no other of the pipeline's is under way.
  template <typename Work>
  auto SubmitAlone(Work work) {
    return StartAsTask(std::move(work),
                       [this](std::function<void()> task) { PushAlone(std::move(task)); });
  }

 private:
  struct Call;
  struct Unfinished {
    // Whether an unfinished call has this one's name but is meant for another table.
    bool HasOtherTable(const Call& call) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

    Mutex mutex;
    CondVar shortened;
    std::deque<std::shared_ptr<Call>> calls ABSL_GUARDED_BY(mutex);
  };
  struct Part {
    int shard;
    Request request;
  };

  void Push(const Servers& origin, const SharedSession& session, absl::StatusOr<Request> request,
            Fulfil fulfil);
  void PushAlone(std::function<void()> task);
  absl::StatusOr<std::vector<Part>> Divide(const SharedSession& session,
                                           absl::StatusOr<Request> request, Call& call) const;
  // Runs once the call has every answer.
  void Finish(Call& call) const;

  const SharedServers servers_;
  std::vector<std::shared_ptr<CallQueue>> queues_;
  const PerProcess<Unfinished> unfinished_;
};

}  // namespace hashery::internal
