#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "engine/device/cpu/cpu_device.h"

namespace hashery {

// Runs steps on the CPU, but is a GPU to the code that moves tensors. A copy into pinned memory
// arrives only at the next Wait. The test fails if pinned memory is freed while work that was
// queued since its allocation has not been waited for.
class SimulatedGpu final : public CpuDevice {
 public:
  SimulatedGpu() : CpuDevice({.threads = 1}, Kind::kSimulatedGpu) {}

  void RunChunks(int64_t chunks, absl::FunctionRef<void(int64_t)> task) override {
    queue().busy.merge(queue().fresh);
    CpuDevice::RunChunks(chunks, task);
  }

  void Copy(void* to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    if (const void* block = PinnedBlockOf(from)) queue().busy.insert(block);
    const void* block = PinnedBlockOf(to);
    if (block == nullptr) return CpuDevice::Copy(to, from, bytes);
    queue().busy.insert(block);
    queue().arriving.emplace_back(to, std::string(static_cast<const char*>(from), bytes));
  }

  absl::Status Wait() override {
    for (const auto& [to, bytes] : std::exchange(queue(), {}).arriving) {
      std::memcpy(to, bytes.data(), bytes.size());
    }
    return absl::OkStatus();
  }

  bool Reaches(const void* address) override { return PinnedBlockOf(address) != nullptr; }

 private:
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
};

}  // namespace hashery
