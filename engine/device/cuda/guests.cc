// What a GPU does for guests (guest.h). A fault on the GPU would end the whole program's use of it,
// so the checks here refuse what would cause one.

#include <cuda.h>
#include <dlfcn.h>

#include "engine/device/cuda/cuda_device.h"

namespace hashery {
namespace {

// Null without a driver. The runtime's own calls would make a context.
template <typename Function>
Function FindInDriver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<Function>(driver == nullptr ? nullptr : dlsym(driver, name));
}

// Clears an error, which the next launch would otherwise report as its own.
bool Succeeded(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
  return error == cudaSuccess;
}

// The loans of this thread that have not ended.
thread_local int thread_loans = 0;

class CudaFence final : public Fence {
 public:
  CudaFence(gpu::CudaDevice& device, const Stream& stream) : Fence(stream.id), device_(device) {
    device_.Record(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    device_.Record(cudaEventRecord(event_, static_cast<cudaStream_t>(stream.handle)));
  }
  ~CudaFence() override {
    device_.MakeCurrent();
    Succeeded(cudaEventDestroy(event_));
  }

  cudaEvent_t event() const { return event_; }

  bool is_passed() override {
    if (is_passed_) return true;
    device_.MakeCurrent();
    const cudaError_t state = cudaEventQuery(event_);
    if (!Succeeded(state) && state == cudaErrorNotReady) return false;
    device_.Record(state);
    return is_passed_ = true;
  }

  void Wait() override {
    if (is_passed_) return;
    device_.MakeCurrent();
    device_.Record(cudaEventSynchronize(event_));
    is_passed_ = true;
  }

 private:
  gpu::CudaDevice& device_;
  cudaEvent_t event_ = nullptr;
  std::atomic<bool> is_passed_ = false;
};

}  // namespace

void ThreadLoan::Begin() {
  static const auto get = FindInDriver<decltype(&cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (get != nullptr && get(&context) == CUDA_SUCCESS) context_ = context;
  ++thread_loans;
}

void ThreadLoan::MakeCurrent(Device& device) {
  static_cast<gpu::CudaDevice&>(device).MakeCurrent();
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (Succeeded(cudaThreadExchangeStreamCaptureMode(&mode))) capture_mode_ = mode;
}

void ThreadLoan::End() {
  static const auto set = FindInDriver<decltype(&cuCtxSetCurrent)>("cuCtxSetCurrent");
  --thread_loans;
  if (capture_mode_ >= 0) {
    auto mode = static_cast<cudaStreamCaptureMode>(capture_mode_);
    Succeeded(cudaThreadExchangeStreamCaptureMode(&mode));
  }
  if (set != nullptr) set(static_cast<CUcontext>(context_));
}

namespace gpu {

// While a guest captures a graph, a wait or an allocation on any thread would fail and spoil the
// capture, unless that thread's mode is relaxed.
void CudaDevice::MakeCurrent() {
  Record(cudaSetDevice(ordinal_));
  thread_local bool is_relaxed = false;
  if (thread_loans > 0 || std::exchange(is_relaxed, true)) return;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  Succeeded(cudaThreadExchangeStreamCaptureMode(&mode));
}

absl::Status CudaDevice::CheckAddress(const void* address, Memory memory) {
  cudaPointerAttributes found{};
  if (const cudaError_t error = cudaPointerGetAttributes(&found, address); !Succeeded(error)) {
    return InvalidArgument("cannot tell where its memory is: ", cudaGetErrorString(error));
  }
  if (found.type == cudaMemoryTypeManaged) return absl::OkStatus();
  const bool is_on_gpu = found.type == cudaMemoryTypeDevice;
  if (memory == Memory::kHost ? !is_on_gpu : is_on_gpu && found.device == ordinal_) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "got ", is_on_gpu ? absl::StrCat("memory of cuda:", found.device) : "host memory",
      ", expected ", memory == Memory::kHost ? "host memory" : "memory of " + name());
}

absl::StatusOr<Stream> CudaDevice::CheckStream(void* handle) {
  auto* const stream = static_cast<cudaStream_t>(handle);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (const cudaError_t error = cudaStreamIsCapturing(stream, &capture); !Succeeded(error)) {
    return InvalidArgument("cannot use it: ", cudaGetErrorString(error));
  }
  if (capture != cudaStreamCaptureStatusNone) {
    return InvalidArgument("it is capturing a CUDA graph, which cannot hold this call");
  }
  // Older drivers cannot say.
  if (int ordinal = 0; Succeeded(cudaStreamGetDevice(stream, &ordinal)) && ordinal != ordinal_) {
    return InvalidArgument("got one of cuda:", ordinal, ", expected one of ", name());
  }
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the runtime's type.
  if (const cudaError_t error = cudaStreamGetId(stream, &id); !Succeeded(error)) {
    return InvalidArgument("cannot use it: ", cudaGetErrorString(error));
  }
  return Stream{handle, id};
}

bool CudaDevice::IsIdle() { return Succeeded(cudaStreamQuery(UnwatchedStream())); }

std::shared_ptr<Fence> CudaDevice::NewFence() {
  if (OnLane::current() != Lane::kCopies) {
    // The lane's next turn may be on another stream, and would overwrite the posts.
    if (lane().has_scan) Wait().IgnoreError();
    if (!lane().has_work.exchange(false)) return nullptr;
  }
  return std::make_shared<CudaFence>(*this, OnStream::current()->stream());
}

void CudaDevice::Follow(Fence& fence) {
  auto* const follower = stream();
  if (fence.stream_id() == OnStream::current()->stream().id) return;
  Record(cudaStreamWaitEvent(follower, static_cast<CudaFence&>(fence).event()));
}

}  // namespace gpu
}  // namespace hashery
