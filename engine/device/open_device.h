#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/device/device.h"

namespace hashery {

struct OpenedDevice {
  std::unique_ptr<Device> device;
  std::string reason;            // Why this one, for the log.
  bool passed_over_gpu = false;  // The machine has one, which "auto" could not use.
};

// Opens "cpu", "cuda:N", or "auto": the first GPU if it is usable, and otherwise the CPU. A memory
// limit of 0 means all that is free of a GPU's memory, or what the limit on host columns leaves of
// DefaultCpuMemoryLimit(). For that limit, see Device::LimitHostColumns.
absl::StatusOr<OpenedDevice> OpenDevice(absl::string_view name, int64_t memory_limit = 0,
                                        int64_t host_column_limit = 0);

}  // namespace hashery
