#include "client/cpp/calls/call_queue.h"

#include <vector>

#include "client/cpp/calls/splitting.h"

namespace hashery::internal {

void CallQueue::Push(Entry entry) {
  {
    const MutexLock lock(waiting_->mutex);
    waiting_->entries.push_back(std::move(entry));
    if (std::exchange(waiting_->has_worker, true)) return;
  }
  connection_->transport().workers().Run([queue = shared_from_this()] { queue->Drain(); });
}

void CallQueue::Drain() const {
  for (std::deque<Entry> entries;;) {
    {
      const MutexLock lock(waiting_->mutex);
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
