#include "engine/device/memory_budget.h"

#include <algorithm>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"

namespace hashery {

void MemoryBudget::FollowFreeMemory(std::function<int64_t()> free_bytes) {
  free_bytes_ = std::move(free_bytes);
  UpdateLimit();
}

int64_t MemoryBudget::UpdateLimit() {
  if (!free_bytes_) return highest_limit_;
  return limit_ = std::min(highest_limit_, used_ + free_bytes_());
}

absl::Status MemoryBudget::Charge(int64_t bytes) {
  const bool injected = should_fail_ && should_fail_();
  const std::optional<int64_t> extra = Extra();
  // A request's working memory may be all that is free, and the device itself refuses more.
  const int64_t limit = extra ? UpdateLimit() : highest_limit_;
  const int64_t spare = extra ? limit / 16 + *extra : 0;
  int64_t used = used_;
  do {
    if (injected || bytes > limit - spare - used) {
      ++refusals_;
      return ResourceExhausted(
          "out of memory: needed ", FormatByteSize(bytes), " more, with ", FormatByteSize(used),
          " in use and a memory limit of ", FormatByteSize(limit),
          limit < highest_limit_ ? " (all that other processes leave of the GPU)" : "",
          spare == 0
              ? ""
              : absl::StrCat(", of which growth leaves ", FormatByteSize(spare), " for requests"));
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));
  if (used + bytes > peak_) peak_ = used + bytes;
  return absl::OkStatus();
}

}  // namespace hashery
