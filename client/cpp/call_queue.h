#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "client/cpp/data_calls.h"

namespace hashery::internal {

// The calls of one Pipeline. A worker sends all that have gathered as one run, and the next run
// gathers meanwhile, so an idle pipeline adds no delay and holds no stream. Thread-safe.
class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  explicit CallQueue(std::shared_ptr<const Connection> connection)
      : connection_(std::move(connection)) {}

  const std::shared_ptr<const Connection>& connection() const { return connection_; }

  // `origin` is the connection of the call's handle.
  template <typename Result>
  Future<Result> Submit(const std::shared_ptr<const Connection>& origin, DataCall<Result> call) {
    if (&origin->transport() != &connection_->transport()) {
      call.request = InvalidArgument("got a handle of another Client, expected the pipeline's");
    }
    auto [future, fulfil] = Promise(call.read);
    Push({std::move(call.request), std::move(fulfil)});
    return std::move(future);
  }

 private:
  struct Entry {
    absl::StatusOr<Request> request;
    Fulfil fulfil;
  };
  struct Waiting {
    std::mutex mutex;
    std::deque<Entry> entries ABSL_GUARDED_BY(mutex);
    bool has_worker ABSL_GUARDED_BY(mutex) = false;
  };

  void Push(Entry entry);
  void Drain() const;
  // Runs the first entries, and removes them.
  void RunSome(std::deque<Entry>& entries) const;

  const std::shared_ptr<const Connection> connection_;
  const PerProcess<Waiting> waiting_;
};

}  // namespace hashery::internal
