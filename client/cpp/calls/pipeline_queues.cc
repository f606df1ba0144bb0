#include "client/cpp/calls/pipeline_queues.h"

#include <algorithm>
#include <atomic>

namespace hashery::internal {

struct PipelineQueues::Call {
  Target target;
  Answers answers;
  std::atomic<size_t> awaited = 0;
  Conclude conclude;
  MakeReady make_ready;  // Set last, under the mutex of the unfinished calls.
};

PipelineQueues::PipelineQueues(std::shared_ptr<const Servers> servers)
    : servers_(std::move(servers)) {
  for (const auto& connection : servers_->connections()) {
    queues_.push_back(std::make_shared<CallQueue>(connection));
  }
}

void PipelineQueues::Push(std::vector<Part> parts, const Target& target, Conclude conclude) {
  const auto call = std::make_shared<Call>();
  call->target = target;
  call->answers.resize(parts.size());
  call->awaited = parts.size();
  call->conclude = std::move(conclude);
  {
    // Held throughout, so that every shard has the calls of several threads in one order.
    std::unique_lock lock(unfinished_->mutex);
    unfinished_->shortened.wait(lock, [&] {
      const auto& calls = unfinished_->calls;
      const auto last = std::find_if(calls.rbegin(), calls.rend(), [&](const auto& earlier) {
        return earlier->target.name == target.name;
      });
      return last == calls.rend() || (*last)->target.table_id == target.table_id;
    });
    unfinished_->calls.push_back(call);
    for (size_t i = 0; i < parts.size(); ++i) {
      queues_[parts[i].shard]->Push(
          {std::move(parts[i].request),
           [self = shared_from_this(), call, i](absl::StatusOr<Answer> answer) {
             call->answers[i] = std::move(answer);
             if (--call->awaited == 0) self->Finish(*call);
           }});
    }
  }
  if (parts.empty()) Finish(*call);
}

void PipelineQueues::Finish(Call& call) const {
  MakeReady make_ready = std::exchange(call.conclude, nullptr)(std::move(call.answers));
  const std::scoped_lock lock(unfinished_->mutex);
  call.make_ready = std::move(make_ready);
  for (auto& calls = unfinished_->calls; !calls.empty() && calls.front()->make_ready;) {
    std::exchange(calls.front()->make_ready, nullptr)();
    calls.pop_front();
  }
  unfinished_->shortened.notify_all();
}

}  // namespace hashery::internal
