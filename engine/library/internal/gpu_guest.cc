#include "engine/library/internal/gpu_guest.h"

#include <cuda.h>
#include <dlfcn.h>

#include "engine/device/cuda/cuda_device.h"

namespace hashery::library {
namespace {

// Null without a driver.
template <typename Function>
Function FindInDriver(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<Function>(driver == nullptr ? nullptr : dlsym(driver, name));
}

int OrdinalOf(Device& device) { return static_cast<gpu::CudaDevice&>(device).ordinal(); }

// Clears an error, which the next launch would otherwise report as its own.
bool Succeeded(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
  return error == cudaSuccess;
}

}  // namespace

void* CurrentContext() {
  static const auto get = FindInDriver<decltype(&cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  return get != nullptr && get(&context) == CUDA_SUCCESS ? context : nullptr;
}

void RestoreContext(void* context) {
  static const auto set = FindInDriver<decltype(&cuCtxSetCurrent)>("cuCtxSetCurrent");
  if (set != nullptr) set(static_cast<CUcontext>(context));
}

void MakeCurrent(Device& device) {
  static_cast<gpu::CudaDevice&>(device).Record(cudaSetDevice(OrdinalOf(device)));
}

absl::Status CheckOnGpu(Device& device, const void* data) {
  cudaPointerAttributes memory{};
  if (const cudaError_t error = cudaPointerGetAttributes(&memory, data); !Succeeded(error)) {
    return InvalidArgument("cannot tell where its memory is: ", cudaGetErrorString(error));
  }
  if (memory.type == cudaMemoryTypeManaged) return absl::OkStatus();
  if (memory.type != cudaMemoryTypeDevice) {
    return InvalidArgument("got host memory, expected memory of ", device.name());
  }
  if (memory.device == OrdinalOf(device)) return absl::OkStatus();
  return InvalidArgument("got memory of cuda:", memory.device, ", expected memory of ",
                         device.name());
}

absl::Status CheckStream(Device& device, engine::Stream stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (const cudaError_t error = cudaStreamIsCapturing(stream, &capture); !Succeeded(error)) {
    return InvalidArgument("cannot use it: ", cudaGetErrorString(error));
  }
  if (capture != cudaStreamCaptureStatusNone) {
    return InvalidArgument("it is capturing a CUDA graph, which cannot hold this call");
  }
  // Older drivers cannot say.
  int ordinal = 0;
  if (!Succeeded(cudaStreamGetDevice(stream, &ordinal)) || ordinal == OrdinalOf(device)) {
    return absl::OkStatus();
  }
  return InvalidArgument("got one of cuda:", ordinal, ", expected one of ", device.name());
}

}  // namespace hashery::library
