#include "engine/device/device.h"

namespace hashery {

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
