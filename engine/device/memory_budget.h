#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/status/status.h"

namespace hashery {

// Counts a device's memory against its limit. Every allocation passes through here.
class MemoryBudget {
 public:
  // While this lives, the thread's charges leave a sixteenth of the limit, and `extra` bytes,
  // untouched. Tables grow under it, so that a full device can still find and erase.
  class KeepSpare {
   public:
    KeepSpare(const MemoryBudget& budget, int64_t extra) { Spare() = budget.limit_ / 16 + extra; }
    KeepSpare(const KeepSpare&) = delete;
    KeepSpare& operator=(const KeepSpare&) = delete;
    ~KeepSpare() { Spare() = 0; }
  };

  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  absl::Status Charge(int64_t bytes);
  void Refund(int64_t bytes) { used_ -= bytes; }

  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }

  // The most that was in use at once since the last call.
  int64_t TakePeak() { return peak_.exchange(used_); }

  // For tests: a charge fails whenever `should_fail` returns true.
  void InjectFaults(std::function<bool()> should_fail) { should_fail_ = std::move(should_fail); }

 private:
  static int64_t& Spare() {
    thread_local int64_t bytes = 0;
    return bytes;
  }

  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::function<bool()> should_fail_;
};

}  // namespace hashery
