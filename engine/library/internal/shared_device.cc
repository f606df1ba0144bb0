#include "engine/library/internal/shared_device.h"

#include "engine/device/open_device.h"
#include "engine/library/internal/gpu_guest.h"

namespace hashery::library {
namespace {

// Gives the thread its own CUDA context back at the end of the scope.
class ContextLoan {
 public:
  explicit ContextLoan(bool is_needed) : is_needed_(is_needed) {
    if constexpr (HASHERY_WITH_CUDA) {
      if (is_needed_) callers_ = CurrentContext();
    }
  }
  // Also makes the device current.
  explicit ContextLoan(Device& device) : ContextLoan(!device.is_cpu()) {
    if constexpr (HASHERY_WITH_CUDA) {
      if (is_needed_) MakeCurrent(device);
    }
  }
  ContextLoan(const ContextLoan&) = delete;
  ContextLoan& operator=(const ContextLoan&) = delete;
  ~ContextLoan() {
    if constexpr (HASHERY_WITH_CUDA) {
      if (is_needed_) RestoreContext(callers_);
    }
  }

 private:
  const bool is_needed_;
  void* callers_ = nullptr;
};

}  // namespace

absl::StatusOr<std::shared_ptr<SharedDevice>> SharedDevice::Open(absl::string_view name,
                                                                 int64_t memory_limit) {
  HASHERY_RETURN_IF_ERROR(ValidateMemoryLimit(memory_limit));
  const ContextLoan loan(name != "cpu");
  HASHERY_ASSIGN_OR_RETURN(OpenedDevice opened, OpenDevice(name, memory_limit));
  return std::make_shared<SharedDevice>(std::move(opened.device));
}

SharedDevice::~SharedDevice() {
  const ContextLoan loan(*device_);
  device_.reset();
}

absl::Status SharedDevice::Run(std::optional<engine::Stream> stream,
                               absl::FunctionRef<absl::Status()> work) {
  const MutexLock lock(mutex_);
  HASHERY_RETURN_IF_ERROR(fault_);
  const ContextLoan loan(*device_);
  if constexpr (HASHERY_WITH_CUDA) {
    if (stream && !device_->is_cpu()) {
      HASHERY_RETURN_IF_ERROR(WithContext(CheckStream(*device_, *stream), "stream"));
    }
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
  const ContextLoan loan(*device_);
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
