#include <cuda.h>

#include <algorithm>
#include <vector>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/byte_size.h"
#include "engine/device/cuda/cuda_device.h"
#include "engine/device/cuda/driver.h"

namespace hashery::gpu {
namespace {

// Large enough to map a GiB in under a millisecond, and small enough to give memory back in parts.
constexpr int64_t kLargestPiece = int64_t{64} << 20;
// Addresses cost nothing, so a mapping reserves this many times its size and seldom moves.
constexpr int64_t kAddressHeadroom = 16;
constexpr CUmemAllocationHandleType kAsDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp MemoryOn(int ordinal) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  return properties;
}

// Where to ask for the host's memory, in order: the NUMA node nearest to the GPU, and then any. The
// second needs a driver for CUDA 13, and works in a container that may not choose a node.
//
// The driver gives this memory in pages of Mapping::kUnit, so the GPU's TLB covers tens of GiB of
// it. Memory of our own that is registered may have pages of 4 KiB, and cannot change its address.
std::vector<CUmemLocation> HostLocations(int ordinal) {
  int node = 0;
  if (cudaDeviceGetAttribute(&node, cudaDevAttrHostNumaId, ordinal) != cudaSuccess) {
    cudaGetLastError();
  }
  return {{CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(node, 0)}, {CU_MEM_LOCATION_TYPE_HOST, 0}};
}

// Pieces of physical memory, mapped end to end in a reserved range of addresses.
class GpuMapping final : public Mapping {
 public:
  explicit GpuMapping(CudaDevice& device, Placement placement = Placement::kDevice)
      : device_(device), placement_(placement) {}

  ~GpuMapping() override {
    Shrink(0);
    if (range_.bytes > 0) driver_.unreserve(range_.start, range_.bytes);
  }

  absl::Status Grow(int64_t bytes) override {
    device_.stream();
    const int64_t before = this->bytes();
    bool grown = bytes <= range_.bytes || MoveToRangeOf(bytes * kAddressHeadroom);
    while (grown && this->bytes() < bytes) {
      const int64_t piece_bytes = std::min(kLargestPiece, bytes - this->bytes());
      grown = placement_ == Placement::kHost ? AddHostPiece(piece_bytes) : AddPiece(piece_bytes);
    }
    if (grown) return absl::OkStatus();
    Shrink(before);
    if (placement_ == Placement::kHost) return HostRefusal(bytes - before);
    return ResourceExhausted(OutOfGpuMemory(bytes - before).message(), kHostColumnsAdvice);
  }

  void Shrink(int64_t bytes) override {
    if (bytes >= this->bytes()) return;
    WaitForUsers();
    for (; !pieces_.empty() && pieces_.back().offset >= bytes; pieces_.pop_back()) {
      Unmap(pieces_.back(), range_);
      driver_.release(pieces_.back().handle);
    }
  }

  // In place of Grow: one piece, and the descriptor by which another process maps it.
  absl::StatusOr<FileDescriptor> ExportOnePiece(int64_t bytes) {
    if (!MoveToRangeOf(bytes) || !AddPiece(bytes)) return OutOfGpuMemory(bytes);
    return Export(0);
  }

  // Every piece can be exported as it is, so nothing moves.
  absl::Status Share(int64_t used) override {
    device_.Fill(data() + used, 0, bytes() - used);
    return absl::OkStatus();
  }

  std::vector<int64_t> PieceBytes() const override {
    std::vector<int64_t> sizes;
    sizes.reserve(pieces_.size());
    for (const Piece& piece : pieces_) sizes.push_back(piece.bytes);
    return sizes;
  }

  absl::StatusOr<FileDescriptor> Export(size_t piece) const override {
    device_.Record(cudaSetDevice(device_.ordinal()));
    int descriptor = -1;
    const CUresult result = driver_.share(&descriptor, pieces_[piece].handle, kAsDescriptor, 0);
    if (result == CUDA_SUCCESS) return FileDescriptor(descriptor);
    return ResourceExhausted("the driver cannot share GPU memory: error ",
                             static_cast<int>(result));
  }

  std::byte* data() const override { return reinterpret_cast<std::byte*>(range_.start); }
  int64_t bytes() const override {
    return pieces_.empty() ? 0 : pieces_.back().offset + pieces_.back().bytes;
  }

 private:
  struct Range {
    CUdeviceptr start = 0;
    int64_t bytes = 0;
  };
  struct Piece {
    CUmemGenericAllocationHandle handle;
    int64_t offset;
    int64_t bytes;
  };

  // Unlike freeing from the pool, unmapping does not wait its turn in the stream.
  void WaitForUsers() { device_.Record(cudaStreamSynchronize(device_.stream())); }

  bool Map(const Piece& piece, const Range& range) const {
    const CUdeviceptr address = range.start + piece.offset;
    const CUmemAccessDesc access{MemoryOn(device_.ordinal()).location,
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (driver_.map(address, piece.bytes, 0, piece.handle, 0) != CUDA_SUCCESS) return false;
    if (driver_.set_access(address, piece.bytes, &access, 1) == CUDA_SUCCESS) return true;
    Unmap(piece, range);
    return false;
  }

  void Unmap(const Piece& piece, const Range& range) const {
    driver_.unmap(range.start + piece.offset, piece.bytes);
  }

  bool Create(Piece& piece) const {
    CUmemAllocationProp memory = MemoryOn(device_.ordinal());
    memory.requestedHandleTypes = kAsDescriptor;
    const CUresult result = driver_.create(&piece.handle, piece.bytes, &memory, 0);
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY) return result == CUDA_SUCCESS;
    // Some platforms cannot export memory. There only Export fails.
    memory.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    return driver_.create(&piece.handle, piece.bytes, &memory, 0) == CUDA_SUCCESS;
  }

  bool AddPiece(int64_t piece_bytes) {
    Piece piece{.offset = bytes(), .bytes = piece_bytes};
    if (!Create(piece)) {
      device_.TrimPool();
      if (!Create(piece)) return false;
    }
    return Append(piece);
  }

  bool AddHostPiece(int64_t piece_bytes) {
    Piece piece{.offset = bytes(), .bytes = piece_bytes};
    CUmemAllocationProp memory = MemoryOn(device_.ordinal());
    bool is_supported = !pieces_.empty();
    CUresult result = CUDA_SUCCESS;
    for (const CUmemLocation& location : HostLocations(device_.ordinal())) {
      memory.location = location;
      result = driver_.create(&piece.handle, piece_bytes, &memory, 0);
      if (result == CUDA_SUCCESS && Append(piece)) return true;
      if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY) is_supported = true;
    }
    lack_of_support_ = is_supported ? CUDA_SUCCESS : result;
    return false;
  }

  absl::Status HostRefusal(int64_t bytes) const {
    if (lack_of_support_ == CUDA_SUCCESS) {
      return ResourceExhausted("out of host memory: the GPU's driver cannot pin ",
                               FormatByteSize(bytes), " more; free some, or drop a host column");
    }
    return ResourceExhausted("the GPU's driver gives no memory for host columns (error ",
                             static_cast<int>(lack_of_support_),
                             "); use driver 580 or newer, or keep the column on the device");
  }

  // Maps a new piece, or else releases it.
  bool Append(const Piece& piece) {
    if (!Map(piece, range_)) {
      driver_.release(piece.handle);
      return false;
    }
    pieces_.push_back(piece);
    return true;
  }

  // Maps the same pieces at new addresses before it lets go of the old ones.
  bool MoveToRangeOf(int64_t range_bytes) {
    Range target{.bytes = range_bytes};
    if (driver_.reserve(&target.start, target.bytes, kUnit, 0, 0) != CUDA_SUCCESS) return false;
    WaitForUsers();
    size_t mapped = 0;
    while (mapped < pieces_.size() && Map(pieces_[mapped], target)) ++mapped;

    const bool moved = mapped == pieces_.size();
    const Range abandoned = moved ? std::exchange(range_, target) : target;
    for (size_t i = 0; i < mapped; ++i) Unmap(pieces_[i], abandoned);
    if (abandoned.bytes > 0) driver_.unreserve(abandoned.start, abandoned.bytes);
    return moved;
  }

  CudaDevice& device_;
  const Placement placement_;
  CUresult lack_of_support_ = CUDA_SUCCESS;  // The error of a driver that cannot map host memory.
  const Driver& driver_ = GetDriver();
  Range range_;
  std::vector<Piece> pieces_;
};

}  // namespace

absl::Status CheckVirtualMemory(int ordinal) {
  const Driver& driver = GetDriver();
  const CUmemAllocationProp memory = MemoryOn(ordinal);
  size_t unit = 0;
  if (driver.complete() &&
      driver.granularity(&unit, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS &&
      Mapping::kUnit % unit == 0) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError("this GPU does not support virtual memory management");
}

absl::StatusOr<SharedMemory> CudaDevice::ShareGpuMemory(int64_t bytes) {
  bytes = RoundUp(bytes, Mapping::kUnit);
  HASHERY_RETURN_IF_ERROR(budget().Charge(bytes));
  const std::shared_ptr<GpuMapping> mapping(new GpuMapping(*this), [this, bytes](auto* unused) {
    // Whoever used it has waited, and this thread has no claim to a lane that computes.
    const OnLane lane(Lane::kCopies);
    delete unused;
    budget().Refund(bytes);
  });
  const OnLane lane(Lane::kCopies);
  stream();  // Makes this GPU the current one, for the driver.
  HASHERY_ASSIGN_OR_RETURN(FileDescriptor descriptor, mapping->ExportOnePiece(bytes));
  // The memory may have held another caller's rows.
  Fill(mapping->data(), 0, bytes);
  HASHERY_RETURN_IF_ERROR(Wait());
  return SharedMemory{{mapping->data(), static_cast<size_t>(bytes)},
                      mapping,
                      std::move(descriptor),
                      FileDescriptor()};
}

std::unique_ptr<Mapping> CudaDevice::NewMapping(Placement placement) {
  return std::make_unique<GpuMapping>(*this, placement);
}

}  // namespace hashery::gpu
