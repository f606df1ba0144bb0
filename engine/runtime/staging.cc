#include "engine/runtime/staging.h"

#include <algorithm>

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
  HASHERY_ASSIGN_OR_RETURN(staging.on_device_, device.Allocate(device.is_cpu() ? 0 : total));
  HASHERY_ASSIGN_OR_RETURN(
      Buffer<std::byte> on_host,
      device.Allocate(total, device.is_cpu() ? MemoryKind::kDevice : MemoryKind::kStaging));
  staging.on_host_ = std::make_shared<Buffer<std::byte>>(std::move(on_host));
  return staging;
}

absl::StatusOr<Staging> Staging::Upload(Device& device, const std::vector<Arrays>& parts) {
  std::vector<int64_t> sizes(parts.front().size());
  for (const Arrays& part : parts) {
    for (size_t array = 0; array < sizes.size(); ++array) sizes[array] += std::ssize(part[array]);
  }
  HASHERY_ASSIGN_OR_RETURN(Staging staging, Create(device, sizes));
  for (size_t array = 0; array < sizes.size(); ++array) {
    std::byte* to = staging.on_host(array);
    for (const Arrays& part : parts) to = std::copy(part[array].begin(), part[array].end(), to);
  }
  device.Copy(staging.on_device_.data(), staging.on_host_->data(), staging.on_device_.bytes());
  return staging;
}

TensorView Staging::View(size_t array, const TensorType& element, int64_t first,
                         int64_t count) const {
  const std::byte* start = on_host(array) + first * element.bytes();
  return {element.Times(count), {start, start + count * element.bytes()}};
}

}  // namespace hashery
