#include "engine/device/growable_buffer.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/arithmetic.h"

namespace hashery {

GrowableBuffer::~GrowableBuffer() { Trim(0); }

int64_t GrowableBuffer::BytesAfterReserving(int64_t bytes) const {
  return std::max(this->bytes(), BelongsInPool(bytes) ? bytes : RoundUp(bytes, Mapping::kUnit));
}

absl::Status GrowableBuffer::Reserve(int64_t bytes) {
  if (bytes <= this->bytes()) return absl::OkStatus();
  if (mapping_) return Grow(*mapping_, bytes);

  if (BelongsInPool(bytes)) return MoveToPool(bytes);
  std::unique_ptr<Mapping> mapping = device_->NewMapping(placement_);
  HASHERY_RETURN_IF_ERROR(Grow(*mapping, bytes));
  device_->Copy(mapping->data(), pooled_.data(), pooled_.bytes());
  pooled_ = {};
  mapping_ = std::move(mapping);
  return absl::OkStatus();
}

void GrowableBuffer::Trim(int64_t bytes) {
  if (mapping_) {
    const int64_t before = mapping_->bytes();
    mapping_->Shrink(RoundUp(bytes, Mapping::kUnit));
    budget().Refund(before - mapping_->bytes());
  }
  // If even the smaller buffer cannot be had, the contents stay where they are.
  if (BelongsInPool(bytes) && bytes < this->bytes()) MoveToPool(bytes).IgnoreError();
}

absl::Status GrowableBuffer::MoveToPool(int64_t bytes) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> moved, device_->Allocate(bytes));
  device_->Copy(moved.data(), data(), std::min(bytes, this->bytes()));
  if (mapping_) budget().Refund(mapping_->bytes());
  mapping_.reset();
  pooled_ = std::move(moved);
  return absl::OkStatus();
}

absl::Status GrowableBuffer::Grow(Mapping& mapping, int64_t bytes) {
  const int64_t target = RoundUp(bytes, Mapping::kUnit);
  const int64_t added = target - mapping.bytes();
  HASHERY_RETURN_IF_ERROR(budget().Charge(added));
  absl::Status status = mapping.Grow(target);
  if (!status.ok()) budget().Refund(added);
  return status;
}

}  // namespace hashery
