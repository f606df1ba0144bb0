#include "engine/device/guest.h"

#include <cfenv>

#include "engine/device/device.h"

namespace hashery {
namespace {

// A program may flush tiny floats to zero, as torch.set_flush_denormal does. That would change the
// bits of steps that run on its thread, or on a thread that starts during the loan.
struct FloatMode {
  void Borrow() {
    if (loans++ > 0) return;
    std::fegetenv(&programs);
    std::fesetenv(FE_DFL_ENV);
  }
  void GiveBack() {
    if (--loans == 0) std::fesetenv(&programs);
  }

  int loans = 0;
  std::fenv_t programs{};
};

thread_local FloatMode float_mode;

}  // namespace

ThreadLoan::ThreadLoan(bool may_use_gpu) : is_needed_(may_use_gpu) {
  float_mode.Borrow();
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
  float_mode.GiveBack();
}

absl::Status Device::CheckAddress(const void* /*address*/, Memory memory) {
  if (memory == Memory::kHost) return absl::OkStatus();
  return InvalidArgument("got GPU memory, expected host memory, since the server runs on the CPU");
}

absl::StatusOr<Stream> Device::CheckStream(void* /*handle*/) {
  return InvalidArgument("got a CUDA stream, expected none, since the server runs on the CPU");
}

}  // namespace hashery
