#include "client/cpp/calls/pipeline_queues.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <optional>
#include <string>

#include "client/cpp/calls/splitting.h"
#include "client/cpp/shards/sharded_call.h"

namespace hashery::internal {

// A Pipeline's calls to one server. A worker sends all that have gathered as one run, and the next
// run gathers meanwhile, so an idle pipeline adds no delay and holds no stream. Thread-safe.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  struct Entry {
    absl::StatusOr<Request> request;
    Fulfil fulfil;
    // If set, the entry is no call. The queue pauses here until Resume, and calls this.
    std::function<void()> on_pause;
  };

  explicit CallQueue(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  // `fulfil` runs on a worker.
  void Push(Entry entry);
  void Resume() {
    connection_->transport().workers().Run([queue = shared_from_this()] { queue->Drain(); });
  }

 private:
  struct Waiting {
    Mutex mutex;
    std::deque<Entry> entries ABSL_GUARDED_BY(mutex);
    bool has_worker ABSL_GUARDED_BY(mutex) = false;
  };

  void Drain() const;
  // Puts back the entries behind the first, and holds no worker meanwhile.
  void Pause(std::deque<Entry> entries) const;
  // Runs the first entries, and removes them.
  void RunSome(std::deque<Entry>& entries) const;

  const std::shared_ptr<const Connection> connection_;
  const PerProcess<Waiting> waiting_;
};

void CallQueue::Push(Entry entry) {
  {
    const MutexLock lock(waiting_->mutex);
    waiting_->entries.push_back(std::move(entry));
    if (std::exchange(waiting_->has_worker, true)) return;
  }
  Resume();
}

void CallQueue::Drain() const {
  for (std::deque<Entry> entries;;) {
    {
      const MutexLock lock(waiting_->mutex);
      entries.swap(waiting_->entries);
      waiting_->has_worker = !entries.empty();
    }
    if (entries.empty()) return;
    while (!entries.empty()) {
      if (entries.front().on_pause) return Pause(std::move(entries));
      RunSome(entries);
    }
  }
}

void CallQueue::Pause(std::deque<Entry> entries) const {
  const std::function<void()> on_pause = std::move(entries.front().on_pause);
  entries.pop_front();
  {
    const MutexLock lock(waiting_->mutex);
    std::ranges::move(waiting_->entries, std::back_inserter(entries));
    waiting_->entries = std::move(entries);
  }
  on_pause();
}

void CallQueue::RunSome(std::deque<Entry>& entries) const {
  std::vector<Request> run;
  for (Entry& entry : entries) {
    if (std::ssize(run) == kMostInOrder || entry.on_pause || !entry.request.ok() ||
        !FitsInOneMessage(*connection_, *entry.request)) {
      break;
    }
    run.push_back(*std::move(entry.request));
  }
  const auto finish_first = [&](absl::StatusOr<Answer> answer) {
    const Fulfil fulfil = std::move(entries.front().fulfil);
    entries.pop_front();
    fulfil(std::move(answer));
  };
  if (run.empty()) {
    absl::StatusOr<Request>& request = entries.front().request;
    return finish_first(request.ok() ? Execute(*connection_, *request) : request.status());
  }
  size_t answered = 0;
  connection_->RunInOrder(run, /*is_chain=*/false, [&](absl::StatusOr<Answer> answer) {
    run[answered++].tensors.clear();
    finish_first(std::move(answer));
  });
}

struct PipelineQueues::Call {
  // Drops the parts too, since the caller may free its stream as soon as it has the result.
  void Conclude() {
    result = split->Conclude(std::move(answers));
    split.reset();
  }

  Fulfil fulfil;
  std::function<void()> task;  // Of a call that runs alone, and makes its own future ready.
  // The table that the call is meant for, if any.
  std::string table;
  uint64_t table_id = 0;
  std::optional<ShardedCall> split;
  Answers answers;  // One for each part of `split`.
  std::atomic<size_t> awaited = 0;
  absl::StatusOr<Answer> result;
  bool is_answered = false;  // Set last, under the mutex of the unfinished calls.
};

bool PipelineQueues::Unfinished::HasOtherTable(const Call& call) const {
  const auto last = std::find_if(calls.rbegin(), calls.rend(),
                                 [&](const auto& earlier) { return earlier->table == call.table; });
  return last != calls.rend() && (*last)->table_id != call.table_id;
}

PipelineQueues::PipelineQueues(std::shared_ptr<const Servers> servers)
    : servers_(std::move(servers)) {
  for (const auto& connection : servers_->connections()) {
    queues_.push_back(std::make_shared<CallQueue>(connection));
  }
}

absl::StatusOr<std::vector<PipelineQueues::Part>> PipelineQueues::Divide(
    const SharedSession& session, absl::StatusOr<Request> request, Call& call) const {
  HASHERY_RETURN_IF_ERROR(request.status());
  std::vector<Part> parts;
  if (request->declared().traits.route() == v1::CallTraits::ANY_SERVER) {
    parts.push_back({servers_->TakeTurn(), *std::move(request)});
    return parts;
  }
  // Asking a server for a staging buffer would make the caller wait for it.
  HASHERY_ASSIGN_OR_RETURN(
      call.split, ShardedCall::Split(servers_, session, *std::move(request), PartMemory::kPrivate));
  for (const int shard : call.split->shards()) {
    parts.push_back({shard, call.split->Part(parts.size())});
  }
  call.table = session->name();
  call.table_id = call.split->table_id();
  call.answers.resize(parts.size());
  return parts;
}

void PipelineQueues::Push(const Servers& origin, const SharedSession& session,
                          absl::StatusOr<Request> request, Fulfil fulfil) {
  if (!origin.AreThoseOf(*servers_)) {
    request = InvalidArgument("got a handle of another Client, expected the pipeline's");
  }
  if (!servers_->is_sharded()) {
    return queues_.front()->Push({std::move(request), std::move(fulfil)});
  }
  const auto call = std::make_shared<Call>();
  call->fulfil = std::move(fulfil);
  absl::StatusOr<std::vector<Part>> parts = Divide(session, std::move(request), *call);
  const size_t count = parts.ok() ? parts->size() : 0;
  call->awaited = count;
  if (!parts.ok()) call->result = parts.status();
  {
    // Held throughout, so that every shard has the calls of several threads in one order.
    Unfinished& unfinished = *unfinished_;
    const MutexLock lock(unfinished.mutex);
    while (unfinished.HasOtherTable(*call)) unfinished.shortened.Wait(unfinished.mutex);
    unfinished.calls.push_back(call);
    for (size_t i = 0; i < count; ++i) {
      const int shard = (*parts)[i].shard;
      const auto take = [self = shared_from_this(), call, i, shard](absl::StatusOr<Answer> answer) {
        if (call->split) {
          call->answers[i] = std::move(answer);
        } else {
          call->result = self->servers_->Blame(shard, std::move(answer));
        }
        if (--call->awaited == 0) self->Finish(*call);
      };
      queues_[shard]->Push({std::move((*parts)[i].request), take});
    }
  }
  if (count == 0) Finish(*call);
}

void PipelineQueues::PushAlone(std::function<void()> task) {
  const auto call = std::make_shared<Call>();
  call->fulfil = [](const absl::StatusOr<Answer>&) {};
  call->task = std::move(task);
  call->awaited = queues_.size();
  const auto run_once_all_have_paused = [self = shared_from_this(), call] {
    if (--call->awaited > 0) return;
    call->task();
    self->Finish(*call);
    for (const auto& queue : self->queues_) queue->Resume();
  };
  Unfinished& unfinished = *unfinished_;
  const MutexLock lock(unfinished.mutex);
  unfinished.calls.push_back(call);
  for (const auto& queue : queues_) queue->Push({Request(), nullptr, run_once_all_have_paused});
}

void PipelineQueues::Finish(Call& call) const {
  // A call that was overtaken must wait for its turn to be sent again.
  if (call.split && !call.split->WasOvertaken(call.answers)) call.Conclude();
  Unfinished& unfinished = *unfinished_;
  const MutexLock lock(unfinished.mutex);
  call.is_answered = true;
  for (; !unfinished.calls.empty() && unfinished.calls.front()->is_answered;
       unfinished.calls.pop_front()) {
    Call& first = *unfinished.calls.front();
    if (first.split) first.Conclude();
    std::exchange(first.fulfil, nullptr)(std::move(first.result));
  }
  unfinished.shortened.NotifyAll();
}

}  // namespace hashery::internal
