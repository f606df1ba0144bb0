#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "client/cpp/calls/data_calls.h"

namespace hashery::internal {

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

  template <typename Result>
  Future<Result> Submit(DataCall<Result> call) {
    auto [future, fulfil] = Promise(call.read);
    Push({std::move(call.request), std::move(fulfil)});
    return std::move(future);
  }
  // `fulfil` runs on a worker.
  void Push(Entry entry);

 private:
  struct Waiting {
    std::mutex mutex;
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
