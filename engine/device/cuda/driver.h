#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace hashery::gpu {

// The driver's calls are looked up at run time, so that the program links to no driver library.
struct Driver {
  decltype(&cuMemAddressReserve) reserve = Find<decltype(reserve)>("cuMemAddressReserve");
  decltype(&cuMemAddressFree) unreserve = Find<decltype(unreserve)>("cuMemAddressFree");
  decltype(&cuMemCreate) create = Find<decltype(create)>("cuMemCreate");
  decltype(&cuMemRelease) release = Find<decltype(release)>("cuMemRelease");
  decltype(&cuMemMap) map = Find<decltype(map)>("cuMemMap");
  decltype(&cuMemUnmap) unmap = Find<decltype(unmap)>("cuMemUnmap");
  decltype(&cuMemSetAccess) set_access = Find<decltype(set_access)>("cuMemSetAccess");
  decltype(&cuMemGetAllocationGranularity) granularity =
      Find<decltype(granularity)>("cuMemGetAllocationGranularity");

  decltype(&cuMemExportToShareableHandle) share =
      Find<decltype(share)>("cuMemExportToShareableHandle");
  decltype(&cuMemImportFromShareableHandle) import_memory =
      Find<decltype(import_memory)>("cuMemImportFromShareableHandle");

  decltype(&cuDeviceGet) get_device = Find<decltype(get_device)>("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context =
      Find<decltype(retain_primary_context)>("cuDevicePrimaryCtxRetain");
  decltype(&cuCtxPushCurrent) push_context = Find<decltype(push_context)>("cuCtxPushCurrent");
  decltype(&cuCtxPopCurrent) pop_context = Find<decltype(pop_context)>("cuCtxPopCurrent");
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode =
      Find<decltype(exchange_capture_mode)>("cuThreadExchangeStreamCaptureMode");

  template <typename Function>
  static Function Find(const char* name) {
    constexpr unsigned kCuda12 = 12000;
    void* address = nullptr;
    cudaGetDriverEntryPointByVersion(name, &address, kCuda12, cudaEnableDefault);
    return reinterpret_cast<Function>(address);
  }

  bool complete() const {
    return reserve && unreserve && create && release && map && unmap && set_access && granularity &&
           share && import_memory && get_device && retain_primary_context && push_context &&
           pop_context && exchange_capture_mode;
  }
};

inline const Driver& GetDriver() {
  static const Driver driver;
  return driver;
}

}  // namespace hashery::gpu
