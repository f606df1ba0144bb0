#pragma once

#include <cstdint>
#include <memory>

#include "engine/device/device.h"

namespace hashery {

// The machine's memory, or the container's limit if that is lower.
int64_t HostMemoryBytes();

// Memory aligned to 256 bytes. Release it with std::free.
absl::StatusOr<void*> AllocateHostMemory(int64_t bytes);

std::unique_ptr<Mapping> NewHostMapping();

}  // namespace hashery
