#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/functional/function_ref.h"
#include "client/cpp/retry/retrier.h"

namespace hashery::internal {

// While one exists, its thread's waits for a server wake now and then to ask `is_due`, and end as
// at a timeout once it says so. A client with replicas leaves a silent server this way.
//
//   while (!WaitFor(EarlyEnd::Slice(deadline.left()))) {
//     if (deadline.is_over() || EarlyEnd::HasCome()) return absl::DeadlineExceededError("...");
//   }
class EarlyEnd {
 public:
  static constexpr std::chrono::milliseconds kSlice{100};

  explicit EarlyEnd(absl::FunctionRef<bool()> is_due)
      : is_due_(is_due), outer_(std::exchange(Current(), this)) {}
  EarlyEnd(const EarlyEnd&) = delete;
  EarlyEnd& operator=(const EarlyEnd&) = delete;
  ~EarlyEnd() { Current() = outer_; }

  bool has_come() const { return has_come_; }

  // How long the next wait may be, of the time that is `left`.
  static Timeout Slice(Timeout left) {
    if (Current() == nullptr) return left;
    return Current()->has_come_ ? kSlice.zero() : std::min(left.value_or(kSlice), kSlice);
  }
  static bool HasCome() {
    EarlyEnd* const end = Current();
    if (end != nullptr && !end->has_come_) end->has_come_ = end->is_due_();
    return end != nullptr && end->has_come_;
  }

 private:
  static EarlyEnd*& Current() {
    static thread_local EarlyEnd* current = nullptr;
    return current;
  }

  const absl::FunctionRef<bool()> is_due_;
  EarlyEnd* const outer_;
  bool has_come_ = false;
};

}  // namespace hashery::internal
