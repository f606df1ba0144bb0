#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "engine/device/block_pool.h"
#include "engine/device/cpu/thread_pool.h"
#include "engine/device/device.h"

namespace hashery {

// Runs steps on the host's threads. Work is done by the time the call that queues it returns.
class CpuDevice : public Device {
 public:
  struct Options {
    int threads = 0;           // 0 for every core that this process may use.
    int64_t memory_limit = 0;  // 0 for three quarters of the host's memory.
  };

  explicit CpuDevice(const Options& options) : CpuDevice(options, Kind::kCpu) {}

  // The number of elements in each task of a loop. These two are virtual so that tests can run
  // elements one by one in a shuffled order.
  virtual int64_t ChunkLength(int64_t count, int64_t pieces_per_element) const;
  virtual void RunChunks(int64_t chunks, absl::FunctionRef<void(int64_t)> task);

  int threads() const { return pool_.threads(); }

  std::unique_ptr<Mapping> NewMapping(Placement placement) override;
  void Fill(void* to, uint8_t byte, int64_t bytes) override;
  void Copy(void* to, const void* from, int64_t bytes) override;
  int64_t SortScratchBytes(int64_t count, int key_bytes) override;
  void Sort(SortJob<uint32_t>& job) override;
  void Sort(SortJob<uint64_t>& job) override;
  absl::Status Wait() override { return absl::OkStatus(); }

 protected:
  CpuDevice(const Options& options, Kind kind);

  absl::StatusOr<void*> AllocateBytes(int64_t bytes, MemoryKind kind) override;
  void FreeBytes(void* data, int64_t bytes, MemoryKind kind) override;
  absl::Status ReadBytes(void* to, const void* from, int64_t bytes) override;

 private:
  void ForEachBlock(int64_t bytes, absl::FunctionRef<void(int64_t offset, int64_t length)> task);

  ThreadPool pool_;
  BlockPool pinned_;  // Ordinary memory here, which serves where a GPU needs pinned memory.
};

}  // namespace hashery
