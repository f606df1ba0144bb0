#include "engine/runtime/staging.h"

#include "engine/core/arithmetic.h"

namespace hashery {

absl::StatusOr<Staging> Staging::Create(Device& device, const std::vector<int64_t>& array_bytes) {
  constexpr int64_t kAlignment = 128;
  Staging staging(device);
  int64_t total = 0;
  for (const int64_t bytes : array_bytes) {
    staging.offsets_.push_back(total);
    total += RoundUp(bytes, kAlignment);
  }
  HASHERY_ASSIGN_OR_RETURN(staging.on_device_, device.Allocate(total));
  HASHERY_ASSIGN_OR_RETURN(staging.on_host_,
                           device.Allocate(device.is_cpu() ? 0 : total, MemoryKind::kStaging));
  return staging;
}

}  // namespace hashery
