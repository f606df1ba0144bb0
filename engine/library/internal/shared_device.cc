#include "engine/library/internal/shared_device.h"

#include "engine/device/open_device.h"

namespace hashery::library {

absl::StatusOr<std::shared_ptr<SharedDevice>> SharedDevice::Open(absl::string_view name,
                                                                 int64_t memory_limit,
                                                                 int64_t host_column_limit) {
  HASHERY_RETURN_IF_ERROR(ValidateMemoryLimit(memory_limit));
  const ThreadLoan loan(name != "cpu");
  HASHERY_ASSIGN_OR_RETURN(OpenedDevice opened, OpenDevice(name, memory_limit, host_column_limit));
  return std::make_shared<SharedDevice>(std::move(opened.device));
}

SharedDevice::~SharedDevice() {
  const ThreadLoan loan(*device_);
  device_.reset();
}

absl::Status SharedDevice::Run(std::optional<engine::Stream> stream,
                               absl::FunctionRef<absl::Status()> work) {
  const MutexLock lock(mutex_);
  HASHERY_RETURN_IF_ERROR(fault_);
  const ThreadLoan loan(*device_);
  if (stream && !device_->is_cpu()) {
    HASHERY_RETURN_IF_ERROR(WithContext(device_->CheckStream(*stream).status(), "stream"));
  }
  if (stream) device_->FollowStream(*stream);
  absl::Status status = work();
  // Work that failed may still be reading the caller's arrays.
  if (stream) device_->LeadStream(*stream);
  if (absl::IsInternal(status)) fault_ = device_->Wait();
  return status;
}

void SharedDevice::Free(std::optional<engine::Stream> stream, absl::FunctionRef<void()> free) {
  const MutexLock lock(mutex_);
  const ThreadLoan loan(*device_);
  if (stream) device_->FollowStream(*stream);
  free();
}

SharedTable::~SharedTable() {
  device_->Free(std::nullopt, [this] { table_.reset(); });
}

absl::Status SharedTable::Run(std::optional<engine::Stream> stream,
                              absl::FunctionRef<absl::Status(Table&, Arguments&)> work) {
  return device_->Run(stream, [&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, InTurnOf(*device_));
    Arguments arguments(device_->device());
    return work(*table, arguments);
  });
}

absl::StatusOr<Table*> SharedTable::InTurnOf(const SharedDevice& device) {
  if (&device != device_.get()) {
    return InvalidArgument("got a table of another Device, expected this one's");
  }
  HASHERY_RETURN_IF_ERROR(table_->Expire([](int64_t /*count*/) { return absl::OkStatus(); }));
  return table_.get();
}

}  // namespace hashery::library
