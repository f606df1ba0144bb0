#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/device/device.h"
#include "engine/table/table.h"

namespace hashery {

// Runs each test on:
//   cpu            several threads, with chunks so short that small inputs race too;
//   shuffled       one element at a time, in a random order, as a GPU might;
//   simulated_gpu  the CPU, with a GPU's copies and waits (simulated_gpu.h);
//   cuda           the GPU;
//   cuda_narrow    the GPU, claiming slots as GPUs before sm_90 do.
// Without a GPU the last two are skipped, or fail if HASHERY_REQUIRE_GPU is set.
class OnEveryDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  // Fails the test if the device has a fault, or memory that was not given back.
  void TearDown() override;

  Device& device() { return *device_; }
  static TableOptions table_options();

  template <typename T>
  Buffer<T> Upload(const std::vector<T>& values) {
    Buffer<T> buffer = device_->Allocate<T>(std::ssize(values)).value();
    device_->Copy(buffer.data(), values.data(), buffer.bytes());
    return buffer;
  }

  template <typename T>
  std::vector<T> Download(const T* from, int64_t count) {
    std::vector<T> values(count);
    device_->Copy(values.data(), from, count * int64_t{sizeof(T)});
    EXPECT_EQ(device_->Wait(), absl::OkStatus());
    return values;
  }

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace hashery

#define HASHERY_RUN_ON(suite, ...)                                  \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& each) { return each.param; })
#define HASHERY_RUN_ON_EVERY_DEVICE(suite) HASHERY_RUN_ON(suite, "cpu", "shuffled", "cuda")
#define HASHERY_RUN_ON_EVERY_DEVICE_AND_CLAIM(suite) \
  HASHERY_RUN_ON(suite, "cpu", "shuffled", "cuda", "cuda_narrow")
