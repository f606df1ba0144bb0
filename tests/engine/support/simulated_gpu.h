#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "engine/device/cpu/cpu_device.h"

namespace hashery {

// Runs steps on the CPU, but is a GPU to the code that moves tensors. A copy into pinned memory
// arrives only at the next Wait. The test fails if pinned memory is freed while work that was
// queued since its allocation has not been waited for, or if anything but a step touches a host
// column.
class SimulatedGpu : public CpuDevice {
 public:
  SimulatedGpu() : CpuDevice({.threads = 1}, Kind::kSimulatedGpu) {}

  void RunChunks(int64_t chunks, absl::FunctionRef<void(int64_t)> task) override {
    queue().busy.merge(queue().fresh);
    CpuDevice::RunChunks(chunks, task);
  }

  void Copy(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    EXPECT_FALSE(IsInHostColumn(to) || IsInHostColumn(from)) << "only steps reach a host column";
    if (const void* block = PinnedBlockOf(from)) queue().busy.insert(block);
    const void* block = PinnedBlockOf(to);
    if (block == nullptr) return CpuDevice::Copy(to, from, bytes);
    queue().busy.insert(block);
    queue().arriving.emplace_back(to, std::string(static_cast<const char*>(from), bytes));
  }

  void Fill(void* to, uint8_t byte, int64_t bytes) override {
    EXPECT_FALSE(bytes > 0 && IsInHostColumn(to)) << "only steps reach a host column";
    CpuDevice::Fill(to, byte, bytes);
  }

  std::unique_ptr<Mapping> NewMapping(Placement placement) override {
    std::unique_ptr<Mapping> mapping = CpuDevice::NewMapping(placement);
    if (placement == Placement::kDevice) return mapping;
    return std::make_unique<HostColumn>(*this, std::move(mapping));
  }

  absl::Status Wait() override {
    for (const auto& [to, bytes] : std::exchange(queue(), {}).arriving) {
      std::memcpy(to, bytes.data(), bytes.size());
    }
    return absl::OkStatus();
  }

  bool Reaches(const void* address) override { return PinnedBlockOf(address) != nullptr; }

 private:
  // A mapping whose addresses the device knows.
  class HostColumn final : public Mapping {
   public:
    HostColumn(SimulatedGpu& gpu, std::unique_ptr<Mapping> memory)
        : gpu_(gpu), memory_(std::move(memory)) {
      const std::lock_guard lock(gpu_.mutex_);
      gpu_.host_columns_.insert(memory_.get());
    }
    ~HostColumn() override {
      const std::lock_guard lock(gpu_.mutex_);
      gpu_.host_columns_.erase(memory_.get());
    }

    absl::Status Grow(int64_t bytes) override {
      const std::lock_guard lock(gpu_.mutex_);
      return memory_->Grow(bytes);
    }
    void Shrink(int64_t bytes) override {
      const std::lock_guard lock(gpu_.mutex_);
      memory_->Shrink(bytes);
    }
    std::byte* data() const override { return memory_->data(); }
    int64_t bytes() const override { return memory_->bytes(); }

   private:
    SimulatedGpu& gpu_;
    const std::unique_ptr<Mapping> memory_;
  };

  bool IsInHostColumn(const void* address) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(host_columns_, [address](const Mapping* column) {
      return address >= column->data() && address < column->data() + column->bytes();
    });
  }

  // What one thread has done on one lane since its last Wait.
  struct Queue {
    std::set<const void*> fresh;
    std::set<const void*> busy;
    std::vector<std::pair<void*, std::string>> arriving;
  };

  static Queue& queue() {
    thread_local std::map<Lane, Queue> queues;
    return queues[OnLane::current()];
  }

  const void* PinnedBlockOf(const void* address) {
    const auto* byte = static_cast<const char*>(address);
    const std::lock_guard lock(mutex_);
    const auto block = pinned_by_end_.upper_bound(byte);
    return block != pinned_by_end_.end() && block->second <= byte ? block->second : nullptr;
  }

  absl::StatusOr<void*> AllocateBytes(int64_t bytes, MemoryKind kind) override {
    HASHERY_ASSIGN_OR_RETURN(void* const data, CpuDevice::AllocateBytes(bytes, kind));
    // So that what is read too soon is not right by chance.
    std::memset(data, 0xa5, bytes);
    if (kind == MemoryKind::kDevice) return data;
    queue().fresh.insert(data);
    const std::lock_guard lock(mutex_);
    pinned_by_end_[static_cast<char*>(data) + bytes] = static_cast<char*>(data);
    return data;
  }

  void FreeBytes(void* data, int64_t bytes, MemoryKind kind) override {
    if (kind != MemoryKind::kDevice) {
      EXPECT_FALSE(queue().busy.contains(data))
          << bytes << " pinned bytes were freed before a Wait";
      queue().fresh.erase(data);
      const std::lock_guard lock(mutex_);
      pinned_by_end_.erase(static_cast<char*>(data) + bytes);
    }
    CpuDevice::FreeBytes(data, bytes, kind);
  }

  absl::Status ReadBytes(void* to, const void* from, int64_t bytes) override {
    HASHERY_RETURN_IF_ERROR(Wait());
    return CpuDevice::ReadBytes(to, from, bytes);
  }

  std::mutex mutex_;
  std::map<const char*, const char*> pinned_by_end_;
  std::set<const Mapping*> host_columns_;
};

}  // namespace hashery
