#include "engine/device/growable_buffer.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/arithmetic.h"

namespace hashery {

int64_t GrowableBuffer::BytesAfterReserving(int64_t bytes) const {
  return std::max(this->bytes(), BelongsInPool(bytes) ? bytes : RoundUp(bytes, Mapping::kUnit));
}

absl::Status GrowableBuffer::Reserve(int64_t bytes) {
  if (bytes <= this->bytes()) return absl::OkStatus();
  if (mapping_) return Grow(*mapping_, bytes);
  return BelongsInPool(bytes) ? MoveToPool(bytes) : MoveToMapping(bytes);
}

absl::Status GrowableBuffer::MoveToMapping(int64_t bytes) {
  std::shared_ptr<Mapping> mapping(device_->NewMapping(placement_).release(),
                                   [&budget = budget()](const Mapping* unused) {
                                     const int64_t charged = unused->bytes();
                                     delete unused;
                                     budget.Refund(charged);
                                   });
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

absl::StatusOr<std::shared_ptr<const Mapping>> GrowableBuffer::Share(int64_t used) {
  if (is_shared()) return mapping_;
  const int64_t before = bytes();
  if (!mapping_) HASHERY_RETURN_IF_ERROR(MoveToMapping(std::max<int64_t>(before, 1)));
  HASHERY_RETURN_IF_ERROR(mapping_->Share(used));
  private_bytes_ = before;
  return mapping_;
}

absl::Status GrowableBuffer::Unshare(int64_t used) {
  if (!private_bytes_) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(mapping_->Unshare(used));
  Trim(*private_bytes_);
  private_bytes_.reset();
  return absl::OkStatus();
}

absl::StatusOr<GrowableBuffer> GrowableBuffer::PrivateCopy(int64_t used) const {
  GrowableBuffer copy(*device_, placement_);
  HASHERY_RETURN_IF_ERROR(copy.Reserve(private_bytes_.value_or(bytes())));
  device_->Copy(copy.data(), data(), used);
  return copy;
}

absl::Status GrowableBuffer::MoveToPool(int64_t bytes) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> moved, device_->Allocate(bytes));
  device_->Copy(moved.data(), data(), std::min(bytes, this->bytes()));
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
