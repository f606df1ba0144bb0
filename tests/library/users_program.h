#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/library/engine.h"
#include "tests/status_matchers.h"

#if HASHERY_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace hashery::engine {

// Stands for a program that links the library, and has memory and a stream of its own. It runs on
// "cpu" or "cuda". Without a GPU the second is skipped, or fails if HASHERY_REQUIRE_GPU is set.
class UsersProgram : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    absl::StatusOr<Device> device = Device::Open(device_name());
    if (!device.ok() && GetParam() == "cuda" && std::getenv("HASHERY_REQUIRE_GPU") == nullptr) {
      GTEST_SKIP() << device.status().message();
    }
    ASSERT_OK(device);
    device_ = *std::move(device);
#if HASHERY_WITH_CUDA
    if (device_->is_gpu()) {
      ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    }
#endif
  }

  void TearDown() override {
    if (!device_) return;
    EXPECT_EQ(device_->Wait(), absl::OkStatus());
    EXPECT_EQ(device_->memory_bytes(), 0);
#if HASHERY_WITH_CUDA
    if (stream_ != nullptr) {
      EXPECT_EQ(cudaStreamDestroy(stream_), cudaSuccess);
    }
#endif
  }

  static std::string device_name() { return GetParam() == "cuda" ? "cuda:0" : "cpu"; }
  const Device& device() const { return *device_; }
  Stream stream() const { return stream_; }

  // Device memory that lasts as long as the test.
  template <typename T>
  std::span<T> Room(size_t count) {
    return {static_cast<T*>(Allocate(count * sizeof(T))), count};
  }

  template <typename T>
  std::span<T> Upload(const std::vector<T>& values) {
    const std::span<T> room = Room<T>(values.size());
    Copy(room.data(), values.data(), room.size_bytes());
    return room;
  }

  // After the stream's work.
  template <typename T>
  auto Download(std::span<T> from) const {
    const auto values = std::make_unique<std::remove_const_t<T>[]>(from.size());
    Copy(values.get(), from.data(), from.size_bytes());
    return std::vector(values.get(), values.get() + from.size());
  }

 private:
  void* Allocate(size_t bytes) {
#if HASHERY_WITH_CUDA
    if (device_->is_gpu()) {
      void* data = nullptr;
      EXPECT_EQ(cudaMalloc(&data, bytes), cudaSuccess);
      return memory_.emplace_back(data, cudaFree).get();
    }
#endif
    return memory_.emplace_back(std::malloc(bytes), std::free).get();
  }

  void Copy(void* to, const void* from, size_t bytes) const {
    if (bytes == 0) return;
#if HASHERY_WITH_CUDA
    if (device_->is_gpu()) {
      EXPECT_EQ(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), cudaSuccess);
      EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
      return;
    }
#endif
    std::memcpy(to, from, bytes);
  }

  std::optional<Device> device_;
  Stream stream_ = nullptr;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace hashery::engine
