#pragma once

#include <cstdint>
#include <memory>

#include "engine/device/device.h"

namespace hashery {

// The machine's memory, or the lowest limit of this process's cgroup and those above it, as of the
// first call.
int64_t HostMemoryBytes();

// The part of that for a device on the CPU: three quarters, but on a small host less, down to half.
int64_t DefaultCpuMemoryLimit();

// Memory aligned to 256 bytes. Release it with std::free.
absl::StatusOr<void*> AllocateHostMemory(int64_t bytes);

std::unique_ptr<Mapping> NewHostMapping();

}  // namespace hashery
