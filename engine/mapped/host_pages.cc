#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"
#include "engine/mapped/pages.h"

namespace hashery::mapped {
namespace {

absl::Status CannotMap(int64_t bytes) {
  return ResourceExhausted("cannot map ", FormatByteSize(bytes), ": ",
                           std::generic_category().message(errno));
}

// A forked child inherits the mapping and the lease together, and so may go on reading.
class HostPages final : public Pages {
 public:
  HostPages(void* data, int64_t bytes, FileDescriptor lease)
      : Pages(std::move(lease)), data_(static_cast<std::byte*>(data)), bytes_(bytes) {}
  ~HostPages() override { munmap(data_, bytes_); }

  absl::Status Map(int64_t offset, int64_t bytes, int descriptor) override {
    const void* mapped =
        mmap(data_ + offset, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0);
    return mapped == MAP_FAILED ? CannotMap(bytes) : absl::OkStatus();
  }
  std::byte* data() const override { return data_; }

 private:
  std::byte* const data_;
  const int64_t bytes_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Pages>> NewHostPages(int64_t bytes, FileDescriptor lease) {
  void* const data =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return CannotMap(bytes);
  return std::make_shared<HostPages>(data, bytes, std::move(lease));
}

}  // namespace hashery::mapped
