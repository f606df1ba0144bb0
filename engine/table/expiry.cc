#include "engine/table/expiry.h"

#include <algorithm>
#include <utility>

#include "engine/device/executor.h"
#include "engine/table/row_steps.h"

namespace hashery {
namespace {

using std::chrono::microseconds;

microseconds FromSeconds(double seconds) {
  return std::chrono::round<microseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

microseconds WallTime() {
  const auto steady = [] { return std::chrono::steady_clock::now().time_since_epoch(); };
  static const auto offset = std::chrono::system_clock::now().time_since_epoch() - steady();
  return std::chrono::duration_cast<microseconds>(steady() + offset);
}

microseconds SweepInterval(double ttl_seconds) {
  return FromSeconds(std::min(ttl_seconds / 32, 10.0));
}

Expiry::Expiry(Device& device, const RowStore& rows, double ttl_seconds, ExpiryClock clock)
    : device_(device),
      rows_(rows),
      clock_(std::move(clock)),
      ttl_(FromSeconds(ttl_seconds)),
      interval_(SweepInterval(ttl_seconds)),
      next_sweep_(clock_() + ttl_) {}

void Expiry::Stamp(BatchRows rows, int64_t count) const {
  ForEach(device_, count,
          table_steps::StampRows{rows, nullptr, 0, static_cast<uint64_t>(clock_().count()),
                                 rows_.last_write()});
}

absl::StatusOr<int64_t> Expiry::ListExpired() {
  const microseconds now = clock_();
  if (now < next_sweep_) return 0;
  next_sweep_ = now + interval_;
  const table_steps::OldRows expired{rows_.stored_keys(), rows_.last_write(),
                                     static_cast<uint64_t>((now - ttl_).count())};
  return ScanAndCount(device_, rows_.end(),
                      table_steps::ListOldRows{.old = expired,
                                               .most = static_cast<uint64_t>(rows_.size()),
                                               .list = rows_.release_list()});
}

}  // namespace hashery
