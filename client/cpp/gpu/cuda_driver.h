#pragma once

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "client/cpp/tensors.h"
#include "engine/core/status.h"

// The few calls of the CUDA driver that the client makes. They are declared here and found at run
// time, so that the client builds and starts without CUDA. Each member is the function whose name
// is beside it in Load, with its enums as ints and its device addresses as pointers.

namespace hashery::internal {

struct CudaDriver {
  using Handle = void*;  // A context, an event, a module or a kernel.
  using Stream = CUstream_st*;
  struct AccessDescriptor {
    int location_type;
    int location_id;
    int flags;
  };

  static constexpr int kOutOfMemory = 2;
  static constexpr int kInvalidContext = 201;
  static constexpr int kDeviceOrdinalAttribute = 9;
  static constexpr unsigned kEventWithoutTiming = 2;
  static constexpr int kPosixDescriptorHandle = 1;
  static constexpr int kDeviceLocation = 1;
  static constexpr int kReadAndWrite = 3;
  static constexpr uintptr_t kPerThreadStream = 2;

  // Loads and starts the driver, once.
  static const absl::StatusOr<CudaDriver>& Get() {
    static const auto* const driver = new absl::StatusOr<CudaDriver>(Load());
    return *driver;
  }

  absl::Status Check(int result, absl::string_view what) const {
    if (result == 0) return absl::OkStatus();
    const char* words = nullptr;
    get_error_string(result, &words);
    return {result == kOutOfMemory ? absl::StatusCode::kResourceExhausted
                                   : absl::StatusCode::kFailedPrecondition,
            absl::StrCat("the client cannot ", what, ": ", words != nullptr ? words : "failed",
                         " (CUDA error ", result, ")")};
  }

  int (*init)(unsigned flags);
  int (*get_error_string)(int result, const char** words);
  int (*get_device)(int* device, int ordinal);
  int (*get_uuid)(std::array<char, 16>* uuid, int device);
  int (*retain_primary_context)(Handle* context, int device);
  int (*push_context)(Handle context);
  int (*pop_context)(Handle* context);
  int (*get_current_device)(int* device);
  int (*get_pointer_attribute)(void* value, int attribute, const void* address);
  int (*copy)(void* to, const void* from, size_t bytes, Stream stream);
  int (*load_module)(Handle* module, const void* ptx);
  int (*get_kernel)(Handle* kernel, Handle module, const char* name);
  int (*launch)(Handle kernel, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                Stream stream, void** arguments, void** extra);
  int (*await_stream)(Stream stream);
  int (*create_event)(Handle* event, unsigned flags);
  int (*record_event)(Handle event, Stream stream);
  int (*await_event)(Handle event);
  int (*destroy_event)(Handle event);
  int (*allocate)(void** address, size_t bytes, Stream stream);
  int (*free)(void* address, Stream stream);
  int (*import_memory)(uint64_t* memory, intptr_t descriptor, int handle_type);
  int (*release_memory)(uint64_t memory);
  int (*reserve_addresses)(void** address, size_t bytes, size_t alignment, void* wish,
                           uint64_t flags);
  int (*free_addresses)(void* address, size_t bytes);
  int (*map)(void* address, size_t bytes, size_t offset, uint64_t memory, uint64_t flags);
  int (*unmap)(void* address, size_t bytes);
  int (*set_access)(void* address, size_t bytes, const AccessDescriptor* access, size_t count);

 private:
  static absl::StatusOr<CudaDriver> Load() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) {
      return absl::FailedPreconditionError(
          absl::StrCat("a tensor on the GPU needs NVIDIA's driver: ", dlerror()));
    }
    const char* missing = nullptr;
    const auto find = [&]<typename Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      if (function == nullptr) missing = name;
    };
    CudaDriver driver{};
    find(driver.init, "cuInit");
    find(driver.get_error_string, "cuGetErrorString");
    find(driver.get_device, "cuDeviceGet");
    find(driver.get_uuid, "cuDeviceGetUuid_v2");
    find(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
    find(driver.push_context, "cuCtxPushCurrent_v2");
    find(driver.pop_context, "cuCtxPopCurrent_v2");
    find(driver.get_current_device, "cuCtxGetDevice");
    find(driver.get_pointer_attribute, "cuPointerGetAttribute");
    find(driver.copy, "cuMemcpyAsync");
    find(driver.load_module, "cuModuleLoadData");
    find(driver.get_kernel, "cuModuleGetFunction");
    find(driver.launch, "cuLaunchKernel");
    find(driver.await_stream, "cuStreamSynchronize");
    find(driver.create_event, "cuEventCreate");
    find(driver.record_event, "cuEventRecord");
    find(driver.await_event, "cuEventSynchronize");
    find(driver.destroy_event, "cuEventDestroy_v2");
    find(driver.allocate, "cuMemAllocAsync");
    find(driver.free, "cuMemFreeAsync");
    find(driver.import_memory, "cuMemImportFromShareableHandle");
    find(driver.release_memory, "cuMemRelease");
    find(driver.reserve_addresses, "cuMemAddressReserve");
    find(driver.free_addresses, "cuMemAddressFree");
    find(driver.map, "cuMemMap");
    find(driver.unmap, "cuMemUnmap");
    find(driver.set_access, "cuMemSetAccess");
    if (missing != nullptr) {
      return absl::FailedPreconditionError(
          absl::StrCat("NVIDIA's driver is too old: it has no ", missing));
    }
    HASHERY_RETURN_IF_ERROR(driver.Check(driver.init(0), "start CUDA"));
    return driver;
  }
};

}  // namespace hashery::internal
