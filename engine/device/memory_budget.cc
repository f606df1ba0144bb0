#include "engine/device/memory_budget.h"

#include <algorithm>
#include <string>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"

namespace hashery {

void MemoryBudget::FollowFreeMemory(std::function<int64_t()> free_bytes) {
  free_bytes_ = std::move(free_bytes);
  UpdateLimit();
}

int64_t MemoryBudget::UpdateLimit() {
  if (!free_bytes_) return limit();
  return limit_ = std::min(highest_limit_, used_ + free_bytes_());
}

absl::Status MemoryBudget::Charge(int64_t bytes) {
  const bool injected = should_fail_ && should_fail_();
  const bool keeps_spare = Extra() && placement_ == Placement::kDevice;
  // A request's working memory may be all that is free, and the device itself refuses more.
  const int64_t limit = keeps_spare ? UpdateLimit() : BesideOther(highest_limit_);
  const int64_t spare = keeps_spare ? limit / 16 + Extra().value_or(0) : 0;
  int64_t used = used_;
  do {
    if (injected || bytes > limit - spare - used) return Refuse(bytes, used, limit, spare);
  } while (!used_.compare_exchange_weak(used, used + bytes));
  // The other budget may have taken the same memory meanwhile.
  if (const int64_t left = BesideOther(limit); used + bytes > left) {
    Refund(bytes);
    return Refuse(bytes, used, left, spare);
  }
  if (used + bytes > peak_) peak_ = used + bytes;
  return absl::OkStatus();
}

absl::Status MemoryBudget::Refuse(int64_t bytes, int64_t used, int64_t limit, int64_t spare) {
  ++refusals_;
  const std::string need = absl::StrCat("needed ", FormatByteSize(bytes), " more, with ",
                                        FormatByteSize(used), " in use");
  if (placement_ == Placement::kHost) {
    return ResourceExhausted("out of host memory: ", need, " by host columns and a limit of ",
                             FormatByteSize(limit),
                             "; raise --host-memory-limit, or drop or move a host column");
  }
  const bool has_room_on_host = other_ == nullptr || limit < shared_total_ - other_->used();
  return ResourceExhausted(
      "out of memory: ", need, " and a memory limit of ", FormatByteSize(limit),
      limit == highest_limit_ ? ""
      : other_ != nullptr     ? " (all that host columns leave)"
                              : " (all that other processes leave of the GPU)",
      spare == 0
          ? ""
          : absl::StrCat(", of which growth leaves ", FormatByteSize(spare), " for requests"),
      spare > 0 && has_room_on_host ? kHostColumnsAdvice : "");
}

}  // namespace hashery
