#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/file.h>
#include <unistd.h>

#include <system_error>
#include <thread>
#include <vector>

#include "engine/core/status.h"
#include "engine/device/cuda/driver.h"
#include "engine/device/device.h"
#include "engine/mapped/pages.h"

namespace hashery::mapped {
namespace {

using gpu::GetDriver;

absl::Status Check(cudaError_t error, absl::string_view what) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Clears the error, which the next launch would otherwise report as its own.
  cudaGetLastError();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot ", what, ": ", cudaGetErrorString(error)));
}

// The driver's errors have the numbers of the runtime's.
absl::Status Check(CUresult result, absl::string_view what) {
  return Check(static_cast<cudaError_t>(result), what);
}

absl::StatusOr<int> FindGpu(absl::string_view uuid) {
  constexpr absl::string_view kWhat = "find the server's GPU";
  int count = 0;
  HASHERY_RETURN_IF_ERROR(Check(cudaGetDeviceCount(&count), kWhat));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp gpu{};
    HASHERY_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&gpu, ordinal), kWhat));
    if (uuid == absl::string_view(gpu.uuid.bytes, sizeof(gpu.uuid.bytes))) return ordinal;
  }
  return absl::FailedPreconditionError(
      "the table is on a GPU that this process cannot see; add it to CUDA_VISIBLE_DEVICES");
}

// Leaves the thread's current context as it was, even if it had none.
class InContext {
 public:
  explicit InContext(CUcontext context) : result_(GetDriver().push_context(context)) {}
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext popped = nullptr;
    if (result_ == CUDA_SUCCESS) GetDriver().pop_context(&popped);
  }

  absl::Status status() const { return Check(result_, "use the GPU, as in a forked child"); }

 private:
  const CUresult result_;
};

using Owner = std::shared_ptr<const void>;

// A graph calls this once it is destroyed and its last run has ended, on a thread that may not call
// CUDA.
void DropOnAnotherThread(void* owner) {
  try {
    std::thread([owner] { delete static_cast<Owner*>(owner); }).detach();
  } catch (const std::system_error&) {
    return;  // The pages then stay mapped.
  }
}

class GpuPages final : public Pages, public std::enable_shared_from_this<GpuPages> {
 public:
  GpuPages(int ordinal, CUcontext context, FileDescriptor lease)
      : Pages(std::move(lease)), ordinal_(ordinal), context_(context) {}

  ~GpuPages() override {
    if (getpid() != process_) return;
    const InContext current(context_);
    // Another thread may be capturing a graph, which these calls have no part in.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver_.exchange_capture_mode(&mode);
    for (const auto& [offset, bytes] : pieces_) driver_.unmap(start_ + offset, bytes);
    if (bytes_ > 0) driver_.unreserve(start_, bytes_);
    driver_.exchange_capture_mode(&mode);
    // A forked child has a copy of the lease, but no use of the memory.
    flock(lease().number(), LOCK_UN);
  }

  absl::Status Reserve(int64_t bytes) {
    const InContext current(context_);
    HASHERY_RETURN_IF_ERROR(current.status());
    HASHERY_RETURN_IF_ERROR(Check(static_cast<cudaError_t>(LoadKernels()), "load the kernels"));
    HASHERY_RETURN_IF_ERROR(
        Check(driver_.reserve(&start_, bytes, Mapping::kUnit, 0, 0), "reserve GPU addresses"));
    bytes_ = bytes;
    return absl::OkStatus();
  }

  absl::Status Map(int64_t offset, int64_t bytes, int descriptor) override {
    const InContext current(context_);
    HASHERY_RETURN_IF_ERROR(current.status());
    CUmemGenericAllocationHandle handle = 0;
    HASHERY_RETURN_IF_ERROR(Check(
        driver_.import_memory(&handle, reinterpret_cast<void*>(static_cast<intptr_t>(descriptor)),
                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "import the table's memory"));
    const CUresult mapped = driver_.map(start_ + offset, bytes, 0, handle, 0);
    driver_.release(handle);  // The mapping holds it from here on.
    HASHERY_RETURN_IF_ERROR(Check(mapped, "map the table's memory"));
    pieces_.emplace_back(offset, bytes);
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, ordinal_},
                                 CU_MEM_ACCESS_FLAGS_PROT_READ};
    return Check(driver_.set_access(start_ + offset, bytes, &access, 1), "read the table's memory");
  }

  std::byte* data() const override { return reinterpret_cast<std::byte*>(start_); }
  int gpu() const override { return ordinal_; }

  absl::Status Launch(void* stream, absl::FunctionRef<int()> launch) override {
    const InContext current(context_);
    HASHERY_RETURN_IF_ERROR(current.status());
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = nullptr;
    HASHERY_RETURN_IF_ERROR(Check(
        cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(stream), &capture, nullptr, &graph),
        "use the stream"));
    if (capture == cudaStreamCaptureStatusActive) HASHERY_RETURN_IF_ERROR(LendTo(graph));
    return Check(static_cast<cudaError_t>(launch()), "launch a lookup");
  }

  absl::Status CheckReaches(const void* address) const override {
    const InContext current(context_);
    cudaPointerAttributes memory{};
    HASHERY_RETURN_IF_ERROR(Check(cudaPointerGetAttributes(&memory, address), "find its memory"));
    const bool is_on_gpu = memory.type == cudaMemoryTypeDevice;
    if (memory.type == cudaMemoryTypeManaged || (is_on_gpu && memory.device == ordinal_)) {
      return absl::OkStatus();
    }
    return InvalidArgument("got ", is_on_gpu ? "another GPU's" : "host",
                           " memory, expected memory of cuda:", ordinal_);
  }

  void AwaitWork() override {
    if (getpid() != process_) return;
    const InContext current(context_);
    if (!Check(cudaDeviceSynchronize(), "wait").ok()) for_good_ = shared_from_this();
  }

 private:
  absl::Status LendTo(cudaGraph_t graph) {
    constexpr absl::string_view kWhat = "tie the table to the graph";
    auto owner = std::make_unique<Owner>(shared_from_this());
    cudaUserObject_t object = nullptr;
    HASHERY_RETURN_IF_ERROR(Check(cudaUserObjectCreate(&object, owner.get(), DropOnAnotherThread, 1,
                                                       cudaUserObjectNoDestructorSync),
                                  kWhat));
    (void)owner.release();
    const cudaError_t retained = cudaGraphRetainUserObject(graph, object, 1, 0);
    cudaUserObjectRelease(object, 1);
    return Check(retained, kWhat);
  }

  const gpu::Driver& driver_ = GetDriver();
  const pid_t process_ = getpid();
  const int ordinal_;
  CUcontext const context_;
  CUdeviceptr start_ = 0;
  int64_t bytes_ = 0;
  std::vector<std::pair<int64_t, int64_t>> pieces_;  // The offset and the size of each.
  std::shared_ptr<GpuPages> for_good_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Pages>> NewGpuPages(absl::string_view gpu_uuid, int64_t bytes,
                                                   FileDescriptor lease) {
  HASHERY_ASSIGN_OR_RETURN(const int ordinal, FindGpu(gpu_uuid));
  const gpu::Driver& driver = GetDriver();
  if (!driver.complete()) return absl::FailedPreconditionError("the NVIDIA driver is too old");
  // The primary context, which PyTorch, CuPy and JAX use too. It is kept until the process ends.
  CUdevice device = 0;
  CUcontext context = nullptr;
  HASHERY_RETURN_IF_ERROR(Check(driver.get_device(&device, ordinal), "open the GPU"));
  HASHERY_RETURN_IF_ERROR(Check(driver.retain_primary_context(&context, device), "open the GPU"));
  auto pages = std::make_shared<GpuPages>(ordinal, context, std::move(lease));
  HASHERY_RETURN_IF_ERROR(pages->Reserve(bytes));
  return pages;
}

}  // namespace hashery::mapped
