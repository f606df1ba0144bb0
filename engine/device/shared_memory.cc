#include "engine/device/shared_memory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/byte_size.h"
#include "engine/device/device.h"

namespace hashery {
namespace {

// Locks the file for as long as any copy or mapping of its descriptor lasts, and gives a witness.
FileDescriptor Watch(const FileDescriptor& file) {
  const bool is_locked = file.is_open() && flock(file.number(), LOCK_SH) == 0;
  return is_locked ? OpenAgainToRead(file) : FileDescriptor();
}

}  // namespace

FileDescriptor OpenAgainToRead(const FileDescriptor& file) {
  const std::string path = absl::StrCat("/proc/self/fd/", file.number());
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

absl::StatusOr<Lease> NewLease() {
  FileDescriptor file(memfd_create("hashery-lease", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  FileDescriptor witness = Watch(file);
  if (!witness.is_open() || fcntl(file.number(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return ResourceExhausted("cannot make a lease: ", std::generic_category().message(errno));
  }
  return Lease{std::move(file), std::move(witness)};
}

absl::StatusOr<SharedMemory> ShareHostMemory(Device& device, int64_t bytes) {
  bytes = RoundUp(bytes, sysconf(_SC_PAGESIZE));
  FileDescriptor file(memfd_create("hashery-buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  FileDescriptor witness = Watch(file);
  // A file that could be cut short would end this process with SIGBUS.
  const bool is_ready =
      witness.is_open() && fallocate(file.number(), 0, 0, bytes) == 0 &&
      fcntl(file.number(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  void* data = is_ready ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                               file.number(), 0)
                        : MAP_FAILED;
  if (data == MAP_FAILED) {
    return ResourceExhausted("cannot make ", FormatByteSize(bytes),
                             " of shared memory: ", std::generic_category().message(errno));
  }
  const bool is_pinned = device.Pin(data, bytes);
  const auto unmap = [&device, bytes, is_pinned](void* start) {
    if (is_pinned) device.Unpin(start);
    munmap(start, bytes);
  };
  return SharedMemory{{static_cast<std::byte*>(data), static_cast<size_t>(bytes)},
                      std::shared_ptr<void>(data, unmap),
                      std::move(file),
                      std::move(witness)};
}

bool IsHeldAnywhere(const FileDescriptor& witness) {
  return flock(witness.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace hashery
