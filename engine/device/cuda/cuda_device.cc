#include "engine/device/cuda/cuda_device.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "engine/core/internal/byte_size.h"
#include "engine/device/atomics.h"
#include "engine/device/cuda/launch.h"
#include "engine/device/early_count.h"

namespace hashery::gpu {
namespace {

// The pool keeps this share of the GPU's memory for reuse, and leaves the rest to other processes.
constexpr int64_t kKeptShare = 16;
constexpr uint64_t kNoCountYet = ~uint64_t{0};

absl::Status Unusable(absl::string_view cause) { return absl::FailedPreconditionError(cause); }

absl::StatusOr<void*> AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  if (cudaMallocHost(&data, bytes) == cudaSuccess) return data;
  return ResourceExhausted("cannot pin ", FormatByteSize(bytes),
                           " of host memory: ", cudaGetErrorString(cudaGetLastError()));
}

void FreePinned(void* data) { cudaFreeHost(data); }

absl::Status CheckDriver() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    return Unusable("no NVIDIA driver is installed");
  }
  if (version / 1000 < CUDART_VERSION / 1000) {
    return Unusable(absl::StrCat("the NVIDIA driver supports CUDA ", version / 1000,
                                 ", and this program needs CUDA ", CUDART_VERSION / 1000));
  }
  return absl::OkStatus();
}

bool UsesMps(int ordinal) {
  int enabled = 0;
  if (cudaDeviceGetAttribute(&enabled, cudaDevAttrMpsEnabled, ordinal) != cudaSuccess) {
    cudaGetLastError();  // Drivers before CUDA 12.3 do not know the attribute.
  }
  return enabled != 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal, int64_t memory_limit) {
  HASHERY_RETURN_IF_ERROR(CheckDriver());
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return Unusable(cudaGetErrorString(error));
  }
  if (ordinal >= count) return Unusable(absl::StrCat("the number of visible GPUs is ", count));

  cudaDeviceProp properties{};
  if (const cudaError_t error = cudaGetDeviceProperties(&properties, ordinal);
      error != cudaSuccess) {
    return Unusable(cudaGetErrorString(error));
  }
  auto device = std::make_unique<CudaDevice>(ordinal, properties, memory_limit);
  if (const cudaError_t error = device->Initialize(); error != cudaSuccess) {
    return Unusable(absl::StrCat(device->description(), " (sm_", properties.major, properties.minor,
                                 "): ", cudaGetErrorString(error)));
  }
  HASHERY_RETURN_IF_ERROR(CheckVirtualMemory(ordinal));
  return device;
}

absl::StatusOr<int64_t> WaitForScanTotal(Device& device) {
  HASHERY_RETURN_IF_ERROR(device.Wait());
  return static_cast<int64_t>(*static_cast<CudaDevice&>(device).scan_total());
}

uint64_t* ExpectEarlyCount(Device& device) {
  uint64_t* count = static_cast<CudaDevice&>(device).early_count();
  AtomicStore(count, kNoCountYet);
  return count;
}

absl::StatusOr<uint64_t> WaitForEarlyCount(Device& device) {
  const uint64_t* count = static_cast<CudaDevice&>(device).early_count();
  // Only Wait notices a kernel's fault, and beside longer work its delay does not matter.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (AtomicLoad(count) == kNoCountYet && std::chrono::steady_clock::now() < deadline) {
  }
  HASHERY_RETURN_IF_ERROR(AtomicLoad(count) == kNoCountYet ? device.Wait() : device.Fault());
  return AtomicLoad(count);
}

absl::Status OutOfGpuMemory(int64_t bytes) {
  return ResourceExhausted("out of memory: the GPU cannot fit ", FormatByteSize(bytes), " more");
}

CudaDevice::CudaDevice(int ordinal, const cudaDeviceProp& properties, int64_t memory_limit)
    : Device(absl::StrCat("cuda:", ordinal), properties.name, Kind::kCuda,
             memory_limit > 0 ? memory_limit : static_cast<int64_t>(properties.totalGlobalMem)),
      ordinal_(ordinal),
      multiprocessors_(properties.multiProcessorCount),
      most_shared_bytes_(properties.sharedMemPerBlockOptin),
      total_memory_(static_cast<int64_t>(properties.totalGlobalMem)),
      uuid_(std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes)),
      uses_mps_(UsesMps(ordinal)),
      pinned_({AllocatePinned, FreePinned, /*smallest_block=*/int64_t{64} << 10}) {}

cudaError_t CudaDevice::Initialize() {
  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location = {cudaMemLocationTypeDevice, ordinal_};

  MakeCurrent();
  cudaFuncAttributes kernels{};
  Record(DescribeKernels(kernels));
  overlaps_launches_ = kernels.ptxVersion >= 90;
  Record(cudaMemPoolCreate(&pool_, &pool));
  if (fault_ != cudaSuccess) return fault_;
  SetReleaseThreshold();
  // Otherwise an allocation may make one lane wait for another's long work, to reuse its memory.
  int off = 0;
  Record(cudaMemPoolSetAttribute(pool_, cudaMemPoolReuseAllowInternalDependencies, &off));
  int lowest = 0;
  int highest = 0;
  Record(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  for (const auto& [which, priority] :
       {std::pair(Lane::kMain, lowest), {Lane::kExpress, highest}}) {
    const OnLane on_lane(which);
    Record(cudaStreamCreateWithPriority(&lane().stream, cudaStreamNonBlocking, priority));
    Record(cudaMalloc(reinterpret_cast<void**>(&lane().scan_board), sizeof(ScanBoard)));
    Record(cudaMallocHost(reinterpret_cast<void**>(&lane().mailbox), sizeof(Mailbox)));
  }
  for (cudaStream_t& each : copy_streams_) {
    Record(cudaStreamCreateWithFlags(&each, cudaStreamNonBlocking));
  }
  if (fault_ == cudaSuccess) budget().FollowFreeMemory([this] { return FreeMemory(); });
  return fault_;
}

int64_t CudaDevice::FreeMemory() {
  size_t unclaimed = 0;
  size_t total = 0;
  uint64_t of_pool = 0;
  MakeCurrent();
  Record(cudaMemGetInfo(&unclaimed, &total));
  Record(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &of_pool));
  return static_cast<int64_t>(unclaimed) +
         std::max<int64_t>(static_cast<int64_t>(of_pool) - pooled_bytes_, 0);
}

CudaDevice::~CudaDevice() {
  MakeCurrent();
  for (const WorkLane& each : lanes_) {
    if (each.stream == nullptr) continue;
    cudaStreamSynchronize(each.stream);
    cudaFreeHost(each.mailbox);
    cudaFree(each.scan_board);
    cudaStreamDestroy(each.stream);
  }
  for (auto* const each : copy_streams_) {
    if (each != nullptr) cudaStreamDestroy(each);
  }
  if (pool_ != nullptr) cudaMemPoolDestroy(pool_);
}

cudaStream_t CudaDevice::UnwatchedStream() {
  MakeCurrent();
  if (const OnStream* guest = OnStream::current()) {
    return static_cast<cudaStream_t>(guest->stream().handle);
  }
  if (OnLane::current() != Lane::kCopies) return lane().stream;
  static std::atomic<size_t> threads = 0;
  thread_local const size_t own = threads++;
  return copy_streams_.at(own % copy_streams_.size());
}

cudaStream_t CudaDevice::stream() {
  if (OnLane::current() != Lane::kCopies) lane().has_work = true;
  return UnwatchedStream();
}

uint32_t CudaDevice::NewScanStamp() {
  WorkLane& own = lane();
  own.has_scan = true;
  if (own.scan_stamp == 0 || own.scan_stamp == UINT32_MAX) {
    Fill(own.scan_board->posts.data(), 0, sizeof(ScanBoard::posts));
    own.scan_stamp = 0;
  }
  return ++own.scan_stamp;
}

void CudaDevice::Record(cudaError_t error) {
  cudaError_t none = cudaSuccess;
  if (error != cudaSuccess && fault_.compare_exchange_strong(none, error)) ReportFault(Fault());
}

absl::Status CudaDevice::Fault() const {
  if (fault_ == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(name(), " has failed: ", cudaGetErrorString(fault_)));
}

void CudaDevice::TrimPool() {
  Record(cudaStreamSynchronize(stream()));
  for (const WorkLane& each : lanes_) Record(cudaStreamSynchronize(each.stream));
  Record(cudaMemPoolTrimTo(pool_, 0));
}

bool CudaDevice::Pin(void* data, int64_t bytes) {
  MakeCurrent();
  if (cudaHostRegister(data, bytes, cudaHostRegisterDefault) == cudaSuccess) return true;
  cudaGetLastError();
  return false;
}

void CudaDevice::Unpin(void* data) {
  MakeCurrent();
  Record(cudaHostUnregister(data));
}

bool CudaDevice::Reaches(const void* address) {
  MakeCurrent();
  cudaPointerAttributes attributes{};
  Record(cudaPointerGetAttributes(&attributes, address));
  return attributes.type == cudaMemoryTypeHost && attributes.devicePointer == address;
}

void CudaDevice::FollowStream(void* other) { Order(static_cast<cudaStream_t>(other), stream()); }

void CudaDevice::LeadStream(void* other) { Order(stream(), static_cast<cudaStream_t>(other)); }

void CudaDevice::Order(cudaStream_t first, cudaStream_t second) {
  cudaEvent_t event = nullptr;
  Record(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  Record(cudaEventRecord(event, first));
  Record(cudaStreamWaitEvent(second, event));
  Record(cudaEventDestroy(event));
}

void CudaDevice::Fill(void* to, uint8_t byte, int64_t bytes) {
  if (bytes > 0) Record(cudaMemsetAsync(to, byte, bytes, stream()));
}

void CudaDevice::Copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) Record(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
}

absl::Status CudaDevice::Wait() {
  if (OnLane::current() == Lane::kCopies || lane().has_work.exchange(false)) {
    Record(cudaStreamSynchronize(UnwatchedStream()));
  }
  if (OnLane::current() != Lane::kCopies) lane().has_scan = false;
  return Fault();
}

absl::StatusOr<void*> CudaDevice::AllocateBytes(int64_t bytes, MemoryKind kind) {
  if (kind == MemoryKind::kPinned) {
    MakeCurrent();
    return pinned_.Allocate(bytes);
  }
  void* data = nullptr;
  cudaError_t error = cudaMallocFromPoolAsync(&data, bytes, pool_, stream());
  if (error == cudaErrorMemoryAllocation) {
    // Another lane may be about to free enough.
    cudaGetLastError();
    TrimPool();
    error = cudaMallocFromPoolAsync(&data, bytes, pool_, stream());
  }
  if (error == cudaSuccess) {
    CountPooled(bytes);
    return data;
  }
  if (error == cudaErrorMemoryAllocation) {
    // Clears the error, which the next launch would otherwise report as its own.
    cudaGetLastError();
    return OutOfGpuMemory(bytes);
  }
  Record(error);
  return Wait();
}

void CudaDevice::FreeBytes(void* data, int64_t bytes, MemoryKind kind) {
  if (kind == MemoryKind::kPinned) {
    // Or unpinning would make a context on the first GPU, or spoil a guest's capture of a graph.
    MakeCurrent();
    return pinned_.Free(data, bytes);
  }
  Record(cudaFreeAsync(data, UnwatchedStream()));
  CountPooled(-bytes);
}

// The pool's threshold counts memory in use too. If it were fixed, a large index would use all
// of it, and every call would map its scratch anew.
void CudaDevice::CountPooled(int64_t bytes) {
  constexpr int64_t kStep = int64_t{256} << 20;
  const int64_t before = pooled_bytes_.fetch_add(bytes);
  if (before / kStep != (before + bytes) / kStep) SetReleaseThreshold();
}

void CudaDevice::SetReleaseThreshold() {
  const MutexLock lock(threshold_mutex_);
  uint64_t bytes = pooled_bytes_ + total_memory_ / kKeptShare;
  Record(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &bytes));
}

absl::Status CudaDevice::ReadBytes(void* to, const void* from, int64_t bytes) {
  Copy(lane().mailbox->read.data(), from, bytes);
  HASHERY_RETURN_IF_ERROR(Wait());
  std::memcpy(to, lane().mailbox->read.data(), bytes);
  return absl::OkStatus();
}

}  // namespace hashery::gpu
