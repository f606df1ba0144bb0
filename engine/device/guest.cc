#include "engine/device/guest.h"

#include "engine/device/device.h"

namespace hashery {

ThreadLoan::ThreadLoan(bool may_use_gpu) : is_needed_(may_use_gpu) {
  if constexpr (HASHERY_WITH_CUDA) {
    if (is_needed_) Begin();
  }
}

ThreadLoan::ThreadLoan(Device& device) : ThreadLoan(device.is_cuda()) {
  if constexpr (HASHERY_WITH_CUDA) {
    if (is_needed_) MakeCurrent(device);
  }
}

ThreadLoan::~ThreadLoan() {
  if constexpr (HASHERY_WITH_CUDA) {
    if (is_needed_) End();
  }
}

absl::Status Device::CheckAddress(const void* /*address*/, Memory memory) {
  if (memory == Memory::kHost) return absl::OkStatus();
  return InvalidArgument("got GPU memory, expected host memory, since the server runs on the CPU");
}

absl::StatusOr<Stream> Device::CheckStream(void* /*handle*/) {
  return InvalidArgument("got a CUDA stream, expected none, since the server runs on the CPU");
}

}  // namespace hashery
