#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "client/cpp/transport/connection.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// Makes a Future ready.
using Fulfil = std::function<void(absl::StatusOr<Answer>)>;

// A Pipeline's calls to one server. A worker sends all that have gathered as one run, and the next
// run gathers meanwhile, so an idle pipeline adds no delay and holds no stream. Thread-safe.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  struct Entry {
    absl::StatusOr<Request> request;
    Fulfil fulfil;
  };

  explicit CallQueue(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  // `fulfil` runs on a worker.
  void Push(Entry entry);

 private:
  struct Waiting {
    Mutex mutex;
    std::deque<Entry> entries ABSL_GUARDED_BY(mutex);
    bool has_worker ABSL_GUARDED_BY(mutex) = false;
  };

  void Drain() const;
  // Runs the first entries, and removes them.
  void RunSome(std::deque<Entry>& entries) const;

  const std::shared_ptr<const Connection> connection_;
  const PerProcess<Waiting> waiting_;
};

}  // namespace hashery::internal
