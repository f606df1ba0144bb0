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

// What a GPU's driver leaves of the host's memory.
int64_t HostMemoryBesideGpu();
// The part of that for a GPU's host columns. The rest is for callers: a quarter of the host's
// memory, but on a small host more, up to half.
int64_t DefaultHostColumnLimit();

// Memory aligned to 256 bytes. Release it with std::free.
absl::StatusOr<void*> AllocateHostMemory(int64_t bytes);

std::unique_ptr<Mapping> NewHostMapping();

}  // namespace hashery
