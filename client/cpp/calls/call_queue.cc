#include "client/cpp/calls/call_queue.h"

#include <vector>

namespace hashery::internal {

void ExecuteLater(std::shared_ptr<const Connection> connection, absl::StatusOr<Request> request,
                  Fulfil fulfil) {
  if (!request.ok()) return fulfil(request.status());
  Workers& workers = connection->transport().workers();
  // The copy that this function keeps holds the workers until they have the task.
  workers.Run([connection, request = *std::move(request), fulfil = std::move(fulfil)]() mutable {
    absl::StatusOr<Answer> answer = Execute(*connection, request);
    // The caller may free its stream or end the program as soon as it has the result.
    request = {};
    connection.reset();
    fulfil(std::move(answer));
  });
}

void CallQueue::Push(Entry entry) {
  {
    const std::scoped_lock lock(waiting_->mutex);
    waiting_->entries.push_back(std::move(entry));
    if (std::exchange(waiting_->has_worker, true)) return;
  }
  connection_->transport().workers().Run([queue = shared_from_this()] { queue->Drain(); });
}

void CallQueue::Drain() const {
  for (std::deque<Entry> entries;;) {
    {
      const std::scoped_lock lock(waiting_->mutex);
      entries.swap(waiting_->entries);
      waiting_->has_worker = !entries.empty();
    }
    if (entries.empty()) return;
    while (!entries.empty()) RunSome(entries);
  }
}

void CallQueue::RunSome(std::deque<Entry>& entries) const {
  std::vector<Request> run;
  for (Entry& entry : entries) {
    if (std::ssize(run) == kMostInOrder || !entry.request.ok() ||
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

}  // namespace hashery::internal
