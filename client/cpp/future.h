#pragma once

#include <chrono>
#include <future>
#include <utility>

#include "absl/status/statusor.h"

namespace hashery {

// The result of a call that is under way. Tensors that the call borrows must stay valid and
// unchanged until it is ready, so destroying or assigning over a Future waits for that.
// Result is an absl::Status or an absl::StatusOr.
template <typename Result>
class [[nodiscard]] Future {
 public:
  Future() = default;
  explicit Future(std::future<Result> result) : result_(std::move(result)) {}
  Future(Future&&) noexcept = default;
  Future& operator=(Future&& other) noexcept {
    Wait();
    result_ = std::move(other.result_);
    return *this;
  }
  ~Future() { Wait(); }

  // Waits for the result and hands it over, once.
  Result Get() {
    if (!result_.valid()) return absl::FailedPreconditionError("the future holds no result");
    return result_.get();
  }

  void Wait() const {
    if (result_.valid()) result_.wait();
  }
  // Whether Get would return at once, or comes to within this time.
  bool WaitFor(std::chrono::milliseconds patience) const {
    return !result_.valid() || result_.wait_for(patience) == std::future_status::ready;
  }

 private:
  std::future<Result> result_;
};

template <typename Reply>
using FutureOf = Future<absl::StatusOr<Reply>>;

}  // namespace hashery
