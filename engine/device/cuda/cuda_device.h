#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "engine/core/internal/mutex.h"
#include "engine/device/block_pool.h"
#include "engine/device/device.h"

namespace hashery::gpu {

// Where the blocks of a scan tell later ones their sums.
struct ScanBoard {
  static constexpr int kBlocks = 16384;

  // Each word has half of a sum below the stamp of the launch that wrote it, so none needs
  // clearing.
  struct alignas(16) Post {
    uint64_t low;
    uint64_t high;
  };

  std::array<Post, kBlocks> posts;
  // What the launches of a long scan hand on, in turn.
  std::array<uint64_t, 2> carried;
};

// One GPU, with a stream for each lane and a stream-ordered pool of its own.
class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const cudaDeviceProp& properties, int64_t memory_limit);
  ~CudaDevice() override;

  cudaError_t Initialize();

  // Makes this GPU the calling thread's current one.
  void MakeCurrent();
  // The stream of the calling thread's lane, or its guest's. It also calls MakeCurrent.
  cudaStream_t stream();
  // Keeps the first fault for Wait. Results are unknown after one, so the device stays failed.
  void Record(cudaError_t error);
  // Returns the pool's unused memory to the driver.
  void TrimPool();
  ScanBoard* scan_board() const { return lane().scan_board; }
  // One that no post on the lane's board has.
  uint32_t NewScanStamp();

  int ordinal() const { return ordinal_; }
  int multiprocessors() const { return multiprocessors_; }
  size_t most_shared_bytes() const { return most_shared_bytes_; }  // Of one block.
  // Whether the kernels that this GPU runs were built to wait as overlap.cuh says.
  bool overlaps_launches() const { return overlaps_launches_; }
  uint64_t* scan_total() const { return &lane().mailbox->scan_total; }
  uint64_t* early_count() const { return &lane().mailbox->early_count; }

  std::string uuid() const override { return uuid_; }
  bool uses_mps() const override { return uses_mps_; }
  std::unique_ptr<Mapping> NewMapping(Placement placement) override;
  absl::StatusOr<SharedMemory> ShareGpuMemory(int64_t bytes) override;
  bool Pin(void* data, int64_t bytes) override;
  void Unpin(void* data) override;
  bool Reaches(const void* address) override;
  void FollowStream(void* other) override;
  void LeadStream(void* other) override;
  absl::Status CheckAddress(const void* address, Memory memory) override;
  absl::StatusOr<Stream> CheckStream(void* handle) override;
  bool IsIdle() override;
  std::shared_ptr<Fence> NewFence() override;
  void Follow(Fence& fence) override;
  void Fill(void* to, uint8_t byte, int64_t bytes) override;
  void Copy(void* to, const void* from, int64_t bytes) override;
  int64_t SortScratchBytes(int64_t count, int key_bytes) override;
  void Sort(SortJob<uint32_t>& job) override;
  void Sort(SortJob<uint64_t>& job) override;
  absl::Status Wait() override;
  absl::Status Fault() const override;

 private:
  // Pinned host memory that kernels can write.
  struct Mailbox {
    uint64_t scan_total;
    uint64_t early_count;
    std::array<std::byte, kLargestRead> read;
  };

  struct WorkLane {
    cudaStream_t stream = nullptr;
    ScanBoard* scan_board = nullptr;
    uint32_t scan_stamp = 0;
    Mailbox* mailbox = nullptr;
    // Whether work, and whether a scan, has been queued since the last Wait.
    std::atomic<bool> has_work = false;
    mutable std::atomic<bool> has_scan = false;
  };

  const WorkLane& lane() const { return lanes_.at(static_cast<size_t>(OnLane::current())); }
  WorkLane& lane() { return lanes_.at(static_cast<size_t>(OnLane::current())); }
  // The same as stream(), for what nobody has to wait for.
  cudaStream_t UnwatchedStream();
  // What no process holds, and what the pool keeps for reuse.
  int64_t FreeMemory();
  void CountPooled(int64_t bytes);
  void SetReleaseThreshold();
  void Order(cudaStream_t first, cudaStream_t second);

  absl::StatusOr<void*> AllocateBytes(int64_t bytes, MemoryKind kind) override;
  void FreeBytes(void* data, int64_t bytes, MemoryKind kind) override;
  absl::Status ReadBytes(void* to, const void* from, int64_t bytes) override;

  const int ordinal_;
  const int multiprocessors_;
  const size_t most_shared_bytes_;
  const int64_t total_memory_;
  const std::string uuid_;
  const bool uses_mps_;
  std::array<WorkLane, 2> lanes_;
  // Threads take these in turn. cudaStreamPerThread would wait for a guest's default stream.
  std::array<cudaStream_t, 32> copy_streams_{};
  cudaMemPool_t pool_ = nullptr;
  BlockPool pinned_;
  bool overlaps_launches_ = false;
  // Indexed by whether the keys have 64 bits, and then by the bit width of their count.
  std::array<std::array<std::atomic<int64_t>, 64>, 2> sort_scratch_bytes_{};
  std::atomic<int64_t> pooled_bytes_ = 0;
  Mutex threshold_mutex_;  // Keeps a stale release threshold from replacing a newer one.
  std::atomic<cudaError_t> fault_ = cudaSuccess;
};

absl::Status OutOfGpuMemory(int64_t bytes);
// Whether the driver and this GPU can map memory in units of Mapping::kUnit.
absl::Status CheckVirtualMemory(int ordinal);

// Describes one of this program's kernels, or fails if the current GPU can run none of them.
// Defined beside the sort's.
cudaError_t DescribeKernels(cudaFuncAttributes& attributes);

}  // namespace hashery::gpu
