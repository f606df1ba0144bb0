#pragma once

// A device is a GPU or the CPU, behind one interface. Calls queue work, and Wait finishes it.
//
//   HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> keys, device.Allocate<int64_t>(count));
//   device.Copy(keys.data(), keys_on_host, keys.bytes());
//   ForEach(device, count, DoubleEach{keys.data()});  // Queues a step: see executor.h.
//   device.Copy(keys_on_host, keys.data(), keys.bytes());
//   HASHERY_RETURN_IF_ERROR(device.Wait());

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/host_device.h"
#include "engine/core/status.h"
#include "engine/core/tensor.h"
#include "engine/device/guest.h"
#include "engine/device/lane.h"
#include "engine/device/memory_budget.h"
#include "engine/device/shared_memory.h"

namespace hashery {

class Device;

enum class MemoryKind : uint8_t {
  kDevice,  // What steps read and write.
  kPinned,  // Host memory that the device copies to and from at full speed.
};

// Gives a buffer's memory back to its device.
struct BufferDeleter {
  Device* device = nullptr;
  MemoryKind kind = MemoryKind::kDevice;
  int64_t bytes = 0;

  void operator()(void* data) const;
};

// An owned, uninitialised array, aligned to 256 bytes. Device memory may be dropped while steps
// that use it are still queued; pinned memory may not.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(void* data, BufferDeleter deleter) : data_(static_cast<T*>(data), deleter) {}

  T* data() const { return data_.get(); }
  int64_t bytes() const { return data_ ? data_.get_deleter().bytes : 0; }
  int64_t size() const { return bytes() / static_cast<int64_t>(sizeof(T)); }

 private:
  std::unique_ptr<T, BufferDeleter> data_;
};

// A range of device memory that changes size without copying. Its address may change.
class Mapping {
 public:
  static constexpr int64_t kUnit = int64_t{2} << 20;

  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  virtual ~Mapping() = default;

  // Sizes are multiples of kUnit. A failed Grow changes nothing, and Shrink may keep more than
  // asked.
  virtual absl::Status Grow(int64_t bytes) = 0;
  virtual void Shrink(int64_t bytes) = 0;

  // Readies it for other processes, with zeros after its first `used` bytes. It keeps its size
  // until Unshare, which is for when they have all let go. Both keep only the used bytes.
  virtual absl::Status Share(int64_t /*used*/) { return CannotShare(); }
  virtual absl::Status Unshare(int64_t /*used*/) { return absl::OkStatus(); }
  // While it is shared, any thread may call these. Its pieces lie end to end.
  virtual std::vector<int64_t> PieceBytes() const { return {}; }
  virtual absl::StatusOr<FileDescriptor> Export(size_t /*piece*/) const { return CannotShare(); }

  virtual std::byte* data() const = 0;
  virtual int64_t bytes() const = 0;

 private:
  static absl::Status CannotShare() { return absl::UnimplementedError("it cannot be shared"); }
};

// A stable sort of 32-bit values by bits [begin_bit, end_bit) of their keys. Sorting swaps each
// pointer with its spare if that is where the result ends up. 64-bit keys may have null for values.
template <typename Key>
struct SortJob {
  Key* keys;
  Key* spare_keys;
  uint32_t* values;
  uint32_t* spare_values;
  int64_t count;
  int begin_bit;
  int end_bit;
  std::byte* scratch;
  int64_t scratch_bytes;

  // Ends a pass that moved the pairs into the spares.
  HASHERY_HOST_DEVICE void SwapWithSpares() {
    keys = std::exchange(spare_keys, keys);
    values = std::exchange(spare_values, values);
  }
};

// Memory, and queues of work that each run in order: CUDA streams, or CPU threads. Queued work
// cannot be refused; a fault in it comes out of the next Wait.
//
// Each call goes to the calling thread's lane (lane.h), which one thread at a time may use. Memory
// passes from one lane to another after a Wait, and any thread may then drop it. A device must
// outlive its buffers.
class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  // "cpu" or "cuda:N".
  const std::string& name() const { return name_; }
  const std::string& description() const { return description_; }
  // Whether the device's memory is the host's, so that nothing needs to be copied between them.
  bool is_cpu() const { return kind_ == Kind::kCpu; }
  // Whether steps run as kernels.
  bool is_cuda() const { return kind_ == Kind::kCuda; }
  // What tells this GPU from others in any process. Empty for the CPU.
  virtual std::string uuid() const { return {}; }
  // Whether this process shares the GPU through CUDA MPS, and so does not take turns on it.
  virtual bool uses_mps() const { return false; }
  MemoryBudget& budget(Placement placement = Placement::kDevice) {
    return placement == Placement::kHost ? host_budget_ : budget_;
  }
  // Takes the place of the default limit on host columns, unless it is 0. Call it before others use
  // the device.
  void LimitHostColumns(int64_t bytes);
  // The most of the host's memory that the two budgets allow together.
  int64_t MostHostBytes() const;
  // Whether memory of this placement is across a bus. Only steps may touch such memory, and not
  // with atomics: Fill and Copy cannot reach it, and neither can the host's threads.
  bool IsAcrossBus(Placement placement) const { return placement == Placement::kHost && !is_cpu(); }
  // Called once, on whichever thread meets the first fault. Set it before others use the device.
  void OnFault(std::function<void(const absl::Status&)> handler) { on_fault_ = std::move(handler); }

  template <typename T = std::byte>
  absl::StatusOr<Buffer<T>> Allocate(int64_t count, MemoryKind kind = MemoryKind::kDevice) {
    const BufferDeleter deleter{this, kind, count * static_cast<int64_t>(sizeof(T))};
    HASHERY_ASSIGN_OR_RETURN(void* data, AllocateCharged(deleter.bytes, kind));
    return Buffer<T>(data, deleter);
  }

  // An empty mapping. GrowableBuffer charges it to the budget.
  virtual std::unique_ptr<Mapping> NewMapping(Placement placement) = 0;

  // At least `bytes` of this GPU's memory, charged to the budget.
  virtual absl::StatusOr<SharedMemory> ShareGpuMemory(int64_t /*bytes*/) {
    return absl::FailedPreconditionError("the server runs on the CPU, and has no GPU memory");
  }
  // Makes host memory as quick to copy as pinned memory. Returns whether it needs Unpin.
  virtual bool Pin(void* /*data*/, int64_t /*bytes*/) { return false; }
  virtual void Unpin(void* /*data*/) {}

  // Whether steps can read and write at this address of the host.
  virtual bool Reaches(const void* /*address*/) { return true; }

  // FollowStream makes the lane's later work wait for all that a cudaStream_t holds now. LeadStream
  // makes that stream's later work wait for all that the lane holds now.
  virtual void FollowStream(void* /*stream*/) {}
  virtual void LeadStream(void* /*stream*/) {}

  // For guests (guest.h), under a ThreadLoan. The two checks refuse what is not this device's.
  virtual absl::Status CheckAddress(const void* address, Memory memory);
  virtual absl::StatusOr<Stream> CheckStream(void* handle);
  // These three need an OnStream. IsIdle tells whether the stream has no work. NewFence takes the
  // place of the lane's next Wait, and gives null if that has nothing to wait for. Follow makes the
  // lane's later work wait for a fence.
  virtual bool IsIdle() { return true; }
  virtual std::shared_ptr<Fence> NewFence() { return nullptr; }
  virtual void Follow(Fence& fence) { fence.Wait(); }

  virtual void Fill(void* to, uint8_t byte, int64_t bytes) = 0;
  // Either side may be device or host memory. Pinned memory must stay as it is until Wait.
  virtual void Copy(void* to, const void* from, int64_t bytes) = 0;

  // Call these three through Sorter (sorter.h).
  virtual int64_t SortScratchBytes(int64_t count, int key_bytes) = 0;
  virtual void Sort(SortJob<uint32_t>& job) = 0;
  virtual void Sort(SortJob<uint64_t>& job) = 0;

  // Returns when all of the lane's work is done.
  virtual absl::Status Wait() = 0;
  // What Wait would give, as far as is known without waiting.
  virtual absl::Status Fault() const { return absl::OkStatus(); }

  // Waits, and returns the small value at a device address.
  template <typename T>
  absl::StatusOr<T> Read(const T* from) {
    static_assert(sizeof(T) <= kLargestRead);
    T value;
    HASHERY_RETURN_IF_ERROR(ReadBytes(&value, from, sizeof(T)));
    return value;
  }

 protected:
  // The tests' simulated GPU runs steps on the CPU, but takes every path of a GPU's copies.
  enum class Kind : uint8_t { kCpu, kCuda, kSimulatedGpu };

  static constexpr int64_t kLargestRead = 256;

  Device(std::string name, std::string description, Kind kind, int64_t memory_limit);

  void ReportFault(const absl::Status& fault) const {
    if (on_fault_) on_fault_(fault);
  }

 private:
  friend struct BufferDeleter;

  absl::StatusOr<void*> AllocateCharged(int64_t bytes, MemoryKind kind);
  virtual absl::StatusOr<void*> AllocateBytes(int64_t bytes, MemoryKind kind) = 0;
  virtual void FreeBytes(void* data, int64_t bytes, MemoryKind kind) = 0;
  virtual absl::Status ReadBytes(void* to, const void* from, int64_t bytes) = 0;

  const std::string name_;
  const std::string description_;
  const Kind kind_;
  MemoryBudget budget_;
  MemoryBudget host_budget_;
  std::function<void(const absl::Status&)> on_fault_;
};

}  // namespace hashery
