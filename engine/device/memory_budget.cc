#include "engine/device/memory_budget.h"

#include "engine/core/byte_size.h"
#include "engine/core/status.h"

namespace hashery {

absl::Status MemoryBudget::Charge(int64_t bytes) {
  const bool injected = should_fail_ && should_fail_();
  const int64_t spare = Spare();
  int64_t used = used_;
  do {
    if (injected || bytes > limit_ - spare - used) {
      return ResourceExhausted(
          "out of memory: needed ", FormatByteSize(bytes), " more, with ", FormatByteSize(used),
          " in use and a memory limit of ", FormatByteSize(limit_),
          spare == 0
              ? ""
              : absl::StrCat(", of which growth leaves ", FormatByteSize(spare), " for requests"));
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));
  if (used + bytes > peak_) peak_ = used + bytes;
  return absl::OkStatus();
}

}  // namespace hashery
