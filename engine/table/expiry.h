#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "engine/table/batch_rows.h"
#include "engine/table/row_store.h"

namespace hashery {

// The time since any fixed moment. It never goes back.
using ExpiryClock = std::function<std::chrono::microseconds()>;

// The time since 1970, so that stamps mean the same after a restart. The system's clock is read
// once, and a steady one carries on from there.
std::chrono::microseconds WallTime();

// The longest that a key outlives a time to live. Finding the expired keys is a pass over the
// table, made at most this often.
std::chrono::microseconds SweepInterval(double ttl_seconds);

// A time to live. An insert stamps the rows that it names with the time.
class Expiry {
 public:
  Expiry(Device& device, const RowStore& rows, double ttl_seconds, ExpiryClock clock);

  void Stamp(BatchRows rows, int64_t count) const;

  // For rows that come with their stamps.
  void SweepSoon() { next_sweep_ = ttl_; }
  // If a sweep is due, puts the expired rows on the release list, rising. Returns how many.
  absl::StatusOr<int64_t> ListExpired();

 private:
  Device& device_;
  const RowStore& rows_;
  const ExpiryClock clock_;
  const std::chrono::microseconds ttl_;
  const std::chrono::microseconds interval_;
  std::chrono::microseconds next_sweep_;
};

}  // namespace hashery
