#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery {

class Device;

// Zeroed memory that another process can map through the descriptor, but cannot resize.
struct SharedMemory {
  std::span<std::byte> bytes;
  // Unmaps it here. The memory goes when every process has let go of it.
  std::shared_ptr<const void> owner;
  FileDescriptor descriptor;
  // For IsHeldAnywhere, and only for host memory. It keeps the memory too.
  FileDescriptor witness;
};

// At least `bytes` of host memory, faulted in, and pinned if the device can pin it.
absl::StatusOr<SharedMemory> ShareHostMemory(Device& device, int64_t bytes);

// A descriptor that a process keeps open for as long as it uses some other memory.
struct Lease {
  FileDescriptor descriptor;
  FileDescriptor witness;  // For IsHeldAnywhere.
};
absl::StatusOr<Lease> NewLease();

// A descriptor of the same file that shares no lock with this one, and cannot write.
FileDescriptor OpenAgainToRead(const FileDescriptor& file);

// Whether any process still has the memory mapped, or has its descriptor.
bool IsHeldAnywhere(const FileDescriptor& witness);

}  // namespace hashery
