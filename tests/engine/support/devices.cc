#include "tests/engine/support/devices.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "engine/device/cpu/cpu_device.h"
#include "engine/device/open_device.h"
#include "tests/engine/support/simulated_gpu.h"

namespace hashery {
namespace {

class RacingDevice final : public CpuDevice {
 public:
  RacingDevice() : CpuDevice({.threads = 3}) {}
  int64_t ChunkLength(int64_t /*count*/, int64_t /*pieces*/) const override { return 61; }
};

class ShufflingDevice final : public CpuDevice {
 public:
  ShufflingDevice() : CpuDevice({.threads = 1}) {}
  int64_t ChunkLength(int64_t /*count*/, int64_t /*pieces*/) const override { return 1; }

  void RunChunks(int64_t chunks, absl::FunctionRef<void(int64_t)> task) override {
    std::vector<int64_t> order(chunks);
    std::iota(order.begin(), order.end(), 0);
    // Two lanes may be here at once.
    thread_local std::minstd_rand random{1};
    std::ranges::shuffle(order, random);
    for (const int64_t chunk : order) task(chunk);
  }
};

}  // namespace

void OnEveryDevice::SetUp() {
  if (GetParam() == "cpu") {
    device_ = std::make_unique<RacingDevice>();
  } else if (GetParam() == "shuffled") {
    device_ = std::make_unique<ShufflingDevice>();
  } else if (GetParam() == "simulated_gpu") {
    device_ = std::make_unique<SimulatedGpu>();
  } else if (absl::StatusOr<OpenedDevice> gpu = OpenDevice("cuda:0"); gpu.ok()) {
    device_ = std::move(gpu->device);
  } else if (std::getenv("HASHERY_REQUIRE_GPU") != nullptr) {
    FAIL() << gpu.status();
  } else {
    GTEST_SKIP() << gpu.status().message();
  }
}

void OnEveryDevice::TearDown() {
  if (device_ == nullptr) return;
  EXPECT_EQ(device_->Wait(), absl::OkStatus());
  EXPECT_EQ(device_->budget().used(), 0);
  EXPECT_EQ(device_->budget(Placement::kHost).used(), 0);
}

TableOptions OnEveryDevice::table_options() {
  return {{.seed = 0x5eed, .allow_wide_claim = GetParam() != "cuda_narrow"}};
}

}  // namespace hashery
