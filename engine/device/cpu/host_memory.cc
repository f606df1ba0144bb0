#include "engine/device/cpu/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "engine/core/byte_size.h"

namespace hashery {
namespace {

absl::Status OutOfHostMemory(int64_t bytes) {
  return ResourceExhausted("out of memory: the system refused ", FormatByteSize(bytes));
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

  std::byte* data() const override { return data_; }
  int64_t bytes() const override { return bytes_; }

 private:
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
};

}  // namespace

int64_t HostMemoryBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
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
