#include "engine/device/cpu/host_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/cgroup.h"

namespace hashery {
namespace {

absl::Status OutOfHostMemory(int64_t bytes) {
  return ResourceExhausted("out of memory: the system refused ", FormatByteSize(bytes));
}

absl::Status SharingFailed() {
  return ResourceExhausted("cannot share memory: ", std::generic_category().message(errno));
}

// Random access to a large table is bound by TLB misses without huge pages.
void PreferHugePages(void* data, int64_t bytes) { madvise(data, bytes, MADV_HUGEPAGE); }

class HostMapping final : public Mapping {
 public:
  ~HostMapping() override { Shrink(0); }

  absl::Status Grow(int64_t bytes) override {
    void* data = bytes_ == 0 ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                             : Remap(bytes);
    if (data == MAP_FAILED) return OutOfHostMemory(bytes - bytes_);
    PreferHugePages(data, bytes);
    data_ = static_cast<std::byte*>(data);
    bytes_ = bytes;
    return absl::OkStatus();
  }

  void Shrink(int64_t bytes) override {
    if (bytes < bytes_ && munmap(data_ + bytes, bytes_ - bytes) == 0) bytes_ = bytes;
  }

  absl::Status Share(int64_t used) override {
    FileDescriptor file(memfd_create("hashery-table", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    // A file that could be cut short would end this process with SIGBUS. Its mode keeps other users
    // from opening a reader's descriptor again, to write.
    const bool is_ready =
        file.is_open() && ftruncate(file.number(), bytes_) == 0 &&
        fchmod(file.number(), S_IRUSR) == 0 &&
        fcntl(file.number(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
    if (!is_ready) return SharingFailed();
    HASHERY_RETURN_IF_ERROR(MoveTo(MAP_SHARED, file.number(), used, MADV_DONTNEED));
    file_ = std::move(file);
    return absl::OkStatus();
  }

  absl::Status Unshare(int64_t used) override {
    HASHERY_RETURN_IF_ERROR(MoveTo(MAP_PRIVATE | MAP_ANONYMOUS, -1, used, MADV_REMOVE));
    file_ = FileDescriptor();
    return absl::OkStatus();
  }

  std::vector<int64_t> PieceBytes() const override { return {bytes_}; }

  absl::StatusOr<FileDescriptor> Export(size_t /*piece*/) const override {
    FileDescriptor read_only = OpenAgainToRead(file_);
    if (!read_only.is_open()) return SharingFailed();
    return read_only;
  }

  std::byte* data() const override { return data_; }
  int64_t bytes() const override { return bytes_; }

 private:
  // It frees the old pages as it goes, by the advice `free`, so a table may fill the memory.
  absl::Status MoveTo(int flags, int file, int64_t used, int free) {
    void* const target = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, flags, file, 0);
    if (target == MAP_FAILED) return OutOfHostMemory(bytes_);
    PreferHugePages(target, bytes_);
    for (int64_t done = 0; done < used; done += kUnit) {
      std::memcpy(static_cast<std::byte*>(target) + done, data_ + done,
                  std::min(kUnit, used - done));
      madvise(data_ + done, kUnit, free);
    }
    munmap(std::exchange(data_, static_cast<std::byte*>(target)), bytes_);
    return absl::OkStatus();
  }

  void* Remap(int64_t bytes) const {
#ifdef __SANITIZE_THREAD__
    // ThreadSanitizer does not see mremap, and would hold an address's earlier accesses against us.
    void* target = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mremap(data_, bytes_, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target);
#else
    return mremap(data_, bytes_, bytes, MREMAP_MAYMOVE);
#endif
  }

  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  FileDescriptor file_;  // While it is shared.
};

}  // namespace

int64_t HostMemoryBytes() {
  static const int64_t bytes =
      std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), CgroupMemoryBytes());
  return bytes;
}

int64_t DefaultCpuMemoryLimit() {
  constexpr int64_t kWantedBesideIt = int64_t{2} << 30;
  const int64_t host = HostMemoryBytes();
  return host - std::clamp(kWantedBesideIt, host / 4, host / 2);
}

int64_t HostMemoryBesideGpu() {
  constexpr int64_t kMostForDriver = int64_t{4} << 30;
  const int64_t host = HostMemoryBytes();
  return host - std::min(host / 4, kMostForDriver);
}

int64_t DefaultHostColumnLimit() {
  constexpr int64_t kWantedForCallers = int64_t{6} << 30;
  const int64_t host = HostMemoryBytes();
  return HostMemoryBesideGpu() - std::clamp(kWantedForCallers, host / 4, host / 2);
}

absl::StatusOr<void*> AllocateHostMemory(int64_t bytes) {
  const bool large = bytes >= 2 * Mapping::kUnit;
  void* data = nullptr;
  if (posix_memalign(&data, large ? Mapping::kUnit : 256, bytes) != 0) {
    return OutOfHostMemory(bytes);
  }
  if (large) PreferHugePages(data, bytes);
  return data;
}

std::unique_ptr<Mapping> NewHostMapping() { return std::make_unique<HostMapping>(); }

}  // namespace hashery
