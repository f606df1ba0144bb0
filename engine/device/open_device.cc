#include "engine/device/open_device.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/core/internal/cgroup.h"
#include "engine/core/internal/names.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/cpu/host_memory.h"
#include "engine/device/cuda/launch.h"

namespace hashery {
namespace {

absl::StatusOr<std::unique_ptr<Device>> OpenGpu([[maybe_unused]] int ordinal,
                                                [[maybe_unused]] int64_t memory_limit) {
  if constexpr (HASHERY_WITH_CUDA) {
    return gpu::Open(ordinal, memory_limit);
  } else {
    return absl::FailedPreconditionError("this program was built without CUDA");
  }
}

std::unique_ptr<Device> OpenCpu(int64_t memory_limit, int64_t host_column_limit) {
  if (memory_limit == 0) {
    // Both limits are on the host's memory. Keys and indexes always get a sixteenth.
    const int64_t both = DefaultCpuMemoryLimit();
    memory_limit = std::max(both - host_column_limit, both / 16);
  }
  return std::make_unique<CpuDevice>(CpuDevice::Options{.memory_limit = memory_limit});
}

// Asks the bus, since the driver may be what is missing.
bool HasNvidiaGpu() {
  std::error_code ignored;
  for (const auto& entry :
       std::filesystem::directory_iterator(SystemRoot() / "sys/bus/pci/devices", ignored)) {
    std::string vendor;
    std::string kind;
    std::ifstream(entry.path() / "vendor") >> vendor;
    std::ifstream(entry.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;
  }
  // A sandbox may hide the bus, and pass on the driver's files.
  return std::filesystem::exists(SystemRoot() / "dev/nvidiactl", ignored);
}

absl::StatusOr<OpenedDevice> OpenByName(absl::string_view name, int64_t memory_limit,
                                        int64_t host_column_limit) {
  if (name == "cpu") return OpenedDevice{OpenCpu(memory_limit, host_column_limit), "as requested"};
  if (name == "auto") {
    absl::StatusOr<std::unique_ptr<Device>> gpu = OpenGpu(0, memory_limit);
    if (gpu.ok()) return OpenedDevice{*std::move(gpu), "it is the first usable GPU"};
    return OpenedDevice{OpenCpu(memory_limit, host_column_limit),
                        absl::StrCat("no usable GPU: ", gpu.status().message()), HasNvidiaGpu()};
  }

  absl::string_view digits = name;
  int ordinal = 0;
  if (!absl::ConsumePrefix(&digits, "cuda:") || !absl::SimpleAtoi(digits, &ordinal) ||
      ordinal < 0) {
    return InvalidArgument("device: got ", Quoted(name), ", expected auto, cpu or cuda:N");
  }
  HASHERY_ASSIGN_OR_RETURN(
      std::unique_ptr<Device> gpu,
      WithContext(OpenGpu(ordinal, memory_limit), absl::StrCat("cannot use cuda:", ordinal)));
  return OpenedDevice{std::move(gpu), "as requested"};
}

}  // namespace

absl::StatusOr<OpenedDevice> OpenDevice(absl::string_view name, int64_t memory_limit,
                                        int64_t host_column_limit) {
  absl::StatusOr<OpenedDevice> opened = OpenByName(name, memory_limit, host_column_limit);
  if (opened.ok()) opened->device->LimitHostColumns(host_column_limit);
  return opened;
}

}  // namespace hashery
