#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/core/table_spec.h"

namespace hashery {

// Ends the error of a table that cannot grow on the device.
inline constexpr absl::string_view kHostColumnsAdvice =
    "; a table can keep columns in host memory instead: see host_columns and move_column";

// Counts a device's memory, or that of its host columns, against a limit. Every allocation passes
// through here.
class MemoryBudget {
 public:
  // While this lives, the thread's charges for the device leave a sixteenth of the limit, and
  // `extra` bytes, untouched. Tables grow under it, so that a full device can still find and erase.
  class KeepSpare {
   public:
    explicit KeepSpare(int64_t extra) { Extra() = extra; }
    KeepSpare(const KeepSpare&) = delete;
    KeepSpare& operator=(const KeepSpare&) = delete;
    ~KeepSpare() { Extra().reset(); }
  };

  explicit MemoryBudget(int64_t limit, Placement placement = Placement::kDevice)
      : placement_(placement), highest_limit_(limit), limit_(limit) {}

  // Call these two before others use the budget.
  void SetLimit(int64_t bytes) { limit_ = highest_limit_ = bytes; }
  // For two budgets of the same memory. The limit is then at most what `other` leaves of `total`.
  // Null ends that.
  void ShareWith(const MemoryBudget* other, int64_t total = 0) {
    other_ = other;
    shared_total_ = total;
  }
  // 0 unless the budget shares its memory.
  int64_t shared_total() const { return shared_total_; }

  // For memory that other processes use too. The limit is then at most what is in use here and
  // what `free_bytes` gives, together. Call it before others use the budget.
  void FollowFreeMemory(std::function<int64_t()> free_bytes);
  // Asks what is free, which takes a moment, and returns the limit. Growth does so by itself.
  int64_t UpdateLimit();

  absl::Status Charge(int64_t bytes);
  void Refund(int64_t bytes) { used_ -= bytes; }

  int64_t used() const { return used_; }
  int64_t limit() const { return BesideOther(limit_); }
  // The limit when no other process holds any of the memory.
  int64_t highest_limit() const { return highest_limit_; }
  // The charges that have failed.
  int64_t refusals() const { return refusals_; }

  // The most that was in use at once since the last call.
  int64_t TakePeak() { return peak_.exchange(used_); }

  // For tests: a charge fails whenever `should_fail` returns true.
  void InjectFaults(std::function<bool()> should_fail) { should_fail_ = std::move(should_fail); }

 private:
  static std::optional<int64_t>& Extra() {
    thread_local std::optional<int64_t> bytes;
    return bytes;
  }

  int64_t BesideOther(int64_t limit) const {
    if (other_ == nullptr) return limit;
    return std::clamp<int64_t>(shared_total_ - other_->used(), 0, limit);
  }
  absl::Status Refuse(int64_t bytes, int64_t used, int64_t limit, int64_t spare);

  const Placement placement_;
  int64_t highest_limit_;
  const MemoryBudget* other_ = nullptr;
  int64_t shared_total_ = 0;
  std::function<int64_t()> free_bytes_;
  std::atomic<int64_t> limit_;
  std::atomic<int64_t> refusals_ = 0;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::function<bool()> should_fail_;
};

}  // namespace hashery
