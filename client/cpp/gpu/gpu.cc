#include "client/cpp/gpu/gpu.h"

#include <map>
#include <utility>

#include "client/cpp/gpu/cuda_driver.h"
#include "client/cpp/transport/process.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// Kept until the process ends, as the CUDA runtime keeps its own.
struct GpuContext {
  const CudaDriver& driver;
  int ordinal = 0;
  CudaDriver::Handle handle = nullptr;
  std::array<char, 16> uuid{};
};

namespace {

class CurrentContext {
 public:
  explicit CurrentContext(const GpuContext& context)
      : driver_(context.driver), is_pushed_(driver_.push_context(context.handle) == 0) {}
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    CudaDriver::Handle popped = nullptr;
    if (is_pushed_) driver_.pop_context(&popped);
  }

  const CudaDriver* operator->() const { return &driver_; }

 private:
  const CudaDriver& driver_;
  const bool is_pushed_;
};

class GpuBuffer final : public Buffer {
 public:
  explicit GpuBuffer(const GpuContext& context) : context_(context) {}
  ~GpuBuffer() override {
    const CurrentContext cuda(context_);
    if (last_use_ != nullptr) {
      cuda->await_event(last_use_);
      cuda->destroy_event(last_use_);
    }
    if (is_mapped_) cuda->unmap(bytes.data(), bytes.size());
    if (!bytes.empty()) cuda->free_addresses(bytes.data(), bytes.size());
  }

  absl::Status Map(int descriptor, size_t size) {
    const CurrentContext cuda(context_);
    HASHERY_RETURN_IF_ERROR(cuda->Check(
        cuda->create_event(&last_use_, CudaDriver::kEventWithoutTiming), "create an event"));
    void* address = nullptr;
    HASHERY_RETURN_IF_ERROR(cuda->Check(cuda->reserve_addresses(&address, size, 0, nullptr, 0),
                                        "reserve addresses for a GPU buffer"));
    bytes = {static_cast<std::byte*>(address), size};

    uint64_t memory = 0;
    HASHERY_RETURN_IF_ERROR(
        cuda->Check(cuda->import_memory(&memory, descriptor, CudaDriver::kPosixDescriptorHandle),
                    "import a GPU buffer"));
    const int mapped = cuda->map(address, size, 0, memory, 0);
    cuda->release_memory(memory);  // The mapping holds it from here on.
    HASHERY_RETURN_IF_ERROR(cuda->Check(mapped, "map a GPU buffer"));
    is_mapped_ = true;
    const CudaDriver::AccessDescriptor access{CudaDriver::kDeviceLocation, context_.ordinal,
                                              CudaDriver::kReadAndWrite};
    return cuda->Check(cuda->set_access(address, size, &access, 1), "get access to a GPU buffer");
  }

  void MarkLastUse(CUstream_st* stream) override {
    CurrentContext(context_)->record_event(last_use_, stream);
  }
  absl::Status AwaitLastUse() override {
    const CurrentContext cuda(context_);
    return cuda->Check(cuda->await_event(last_use_), "wait for the work that uses a GPU buffer");
  }

 private:
  const GpuContext& context_;
  CudaDriver::Handle last_use_ = nullptr;
  bool is_mapped_ = false;
};

absl::StatusOr<const GpuContext*> ContextOf(int ordinal) {
  struct Contexts {
    Mutex mutex;
    std::map<int, GpuContext> by_ordinal ABSL_GUARDED_BY(mutex);
  };
  static const auto* const all = new PerProcess<Contexts>;
  HASHERY_RETURN_IF_ERROR(CudaDriver::Get().status());
  const CudaDriver& cuda = *CudaDriver::Get();
  Contexts& own = **all;
  const MutexLock lock(own.mutex);
  auto& contexts = own.by_ordinal;
  if (const auto known = contexts.find(ordinal); known != contexts.end()) return &known->second;

  const std::string what = absl::StrCat("open GPU ", ordinal);
  GpuContext context{cuda, ordinal};
  int device = 0;
  HASHERY_RETURN_IF_ERROR(cuda.Check(cuda.get_device(&device, ordinal), what));
  HASHERY_RETURN_IF_ERROR(cuda.Check(cuda.get_uuid(&context.uuid, device), what));
  HASHERY_RETURN_IF_ERROR(cuda.Check(cuda.retain_primary_context(&context.handle, device), what));
  return &contexts.emplace(ordinal, context).first->second;
}

}  // namespace

absl::StatusOr<Gpu> Gpu::Numbered(int ordinal, CUstream_st* stream) {
  HASHERY_ASSIGN_OR_RETURN(const GpuContext* context, ContextOf(ordinal));
  // On another thread that handle is another stream. The default stream is ordered with them all.
  if (reinterpret_cast<uintptr_t>(stream) == CudaDriver::kPerThreadStream) stream = nullptr;
  return Gpu(context, stream);
}

absl::StatusOr<Gpu> Gpu::Holding(std::span<const std::byte> bytes, CUstream_st* stream) {
  HASHERY_RETURN_IF_ERROR(CudaDriver::Get().status());
  const CudaDriver& cuda = *CudaDriver::Get();
  int ordinal = 0;
  if (bytes.empty()) return Numbered(cuda.get_current_device(&ordinal) == 0 ? ordinal : 0, stream);

  const auto ask = [&] {
    return cuda.get_pointer_attribute(&ordinal, CudaDriver::kDeviceOrdinalAttribute, bytes.data());
  };
  int result = ask();
  if (result == CudaDriver::kInvalidContext) {
    HASHERY_ASSIGN_OR_RETURN(const GpuContext* first, ContextOf(0));
    const CurrentContext current(*first);
    result = ask();
  }
  if (result != 0 || ordinal < 0) {
    return InvalidArgument("got Memory::kGpu with an address that is on no GPU (CUDA error ",
                           result, ")");
  }
  return Numbered(ordinal, stream);
}

int Gpu::ordinal() const { return context_->ordinal; }

absl::string_view Gpu::uuid() const { return {context_->uuid.data(), context_->uuid.size()}; }

absl::Status Gpu::Copy(std::span<const std::byte> from, void* to) const {
  if (from.empty()) return absl::OkStatus();
  const CurrentContext cuda(*context_);
  return cuda->Check(cuda->copy(to, from.data(), from.size(), stream_), "copy a GPU tensor");
}

absl::StatusOr<void*> Gpu::Load(const char* ptx) const {
  struct Modules {
    Mutex mutex;
    std::map<std::pair<int, const char*>, absl::StatusOr<void*>> loaded ABSL_GUARDED_BY(mutex);
  };
  static const auto* const all = new PerProcess<Modules>;
  Modules& own = **all;
  const MutexLock lock(own.mutex);
  const auto [entry, is_new] = own.loaded.try_emplace({ordinal(), ptx}, nullptr);
  if (is_new) {
    const CurrentContext cuda(*context_);
    const absl::Status status =
        cuda->Check(cuda->load_module(&*entry->second, ptx), "compile its kernels");
    if (!status.ok()) entry->second = status;
  }
  return entry->second;
}

absl::Status Gpu::LaunchWith(const Kernel& kernel, void** arguments) const {
  HASHERY_ASSIGN_OR_RETURN(void* const module, Load(kernel.ptx));
  const CurrentContext cuda(*context_);
  CudaDriver::Handle function = nullptr;
  int result = cuda->get_kernel(&function, module, kernel.name);
  if (result == 0) {
    result = cuda->launch(function, static_cast<unsigned>(kernel.blocks), 1, 1, kernel.threads, 1,
                          1, 0, stream_, arguments, nullptr);
  }
  return cuda->Check(result, "launch a kernel");
}

absl::Status Gpu::Wait() const {
  const CurrentContext cuda(*context_);
  return cuda->Check(cuda->await_stream(stream_), "wait for the stream");
}

absl::StatusOr<std::shared_ptr<std::byte>> Gpu::Allocate(int64_t bytes) const {
  const CurrentContext cuda(*context_);
  void* address = nullptr;
  if (const int result = cuda->allocate(&address, bytes, stream_); result != 0) {
    return cuda->Check(result, absl::StrCat("allocate ", FormatByteSize(bytes), " on the GPU"));
  }
  return std::shared_ptr<std::byte>(
      static_cast<std::byte*>(address),
      [gpu = *this, generation = ProcessGeneration()](std::byte* memory) {
        if (generation != ProcessGeneration()) return;
        CurrentContext(*gpu.context_)->free(memory, gpu.stream_);
      });
}

absl::StatusOr<std::unique_ptr<Buffer>> Gpu::Import(int descriptor, int64_t bytes) const {
  auto buffer = std::make_unique<GpuBuffer>(*context_);
  HASHERY_RETURN_IF_ERROR(buffer->Map(descriptor, bytes));
  return std::unique_ptr<Buffer>(std::move(buffer));
}

}  // namespace hashery::internal
