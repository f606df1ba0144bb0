#include "engine/device/device.h"

#include <algorithm>

#include "engine/device/cpu/host_memory.h"

namespace hashery {

Device::Device(std::string name, std::string description, Kind kind, int64_t memory_limit)
    : name_(std::move(name)),
      description_(std::move(description)),
      kind_(kind),
      budget_(memory_limit),
      host_budget_(DefaultHostColumnLimit(), Placement::kHost) {
  if (!is_cpu()) return;
  // Both are the host's memory, so by default either may have what the other leaves. Host columns
  // leave a sixteenth for requests, as other growth does.
  const int64_t total = std::max(memory_limit, DefaultCpuMemoryLimit());
  budget_.ShareWith(&host_budget_, total);
  host_budget_.SetLimit(total);
  host_budget_.ShareWith(&budget_, total - total / 16);
}

void Device::LimitHostColumns(int64_t bytes) {
  if (bytes == 0) return;
  budget_.ShareWith(nullptr);
  host_budget_.ShareWith(nullptr);
  host_budget_.SetLimit(bytes);
}

int64_t Device::MostHostBytes() const {
  if (budget_.shared_total() > 0) return budget_.shared_total();
  const int64_t host = HostMemoryBytes();
  return std::min(host_budget_.highest_limit(), host) +
         (is_cpu() ? std::min(budget_.highest_limit(), host) : 0);
}

absl::StatusOr<void*> Device::AllocateCharged(int64_t bytes, MemoryKind kind) {
  if (bytes == 0) return nullptr;
  if (kind == MemoryKind::kPinned) return AllocateBytes(bytes, kind);
  HASHERY_RETURN_IF_ERROR(budget_.Charge(bytes));
  absl::StatusOr<void*> data = AllocateBytes(bytes, kind);
  if (!data.ok()) budget_.Refund(bytes);
  return data;
}

void BufferDeleter::operator()(void* data) const {
  device->FreeBytes(data, bytes, kind);
  if (kind == MemoryKind::kDevice) device->budget().Refund(bytes);
}

}  // namespace hashery
