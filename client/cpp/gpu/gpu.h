#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/transport/buffer_pool.h"

namespace hashery::internal {

struct GpuContext;

// A stream of the caller's, in a GPU's primary context. It works from any thread, and leaves the
// thread's current context as it was.
class Gpu {
 public:
  struct Kernel {
    const char* ptx;  // A constant, since its address stands for it.
    const char* name;
    int64_t blocks;
    int threads;
  };

  static absl::StatusOr<Gpu> Numbered(int ordinal, CUstream_st* stream);
  // The GPU that has these bytes, or for none, the thread's current one.
  static absl::StatusOr<Gpu> Holding(std::span<const std::byte> bytes, CUstream_st* stream);

  int ordinal() const;
  absl::string_view uuid() const;
  CUstream_st* stream() const { return stream_; }

  // Queues a copy. Either end may be on the host.
  absl::Status Copy(std::span<const std::byte> from, void* to) const;
  // Has the driver compile kernels, once for each GPU, and gives their module.
  absl::StatusOr<void*> Load(const char* ptx) const;
  // Queues a kernel. Each argument has the size of its parameter.
  template <typename... Arguments>
  absl::Status Launch(const Kernel& kernel, Arguments... arguments) const {
    return LaunchWith(kernel, std::array<void*, sizeof...(arguments)>{&arguments...}.data());
  }
  // Waits for all that is queued.
  absl::Status Wait() const;
  // Memory of the client's own, which is made and freed in the stream's order.
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) const;
  // Maps a staging buffer.
  absl::StatusOr<std::unique_ptr<Buffer>> Import(int descriptor, int64_t bytes) const;

 private:
  Gpu(const GpuContext* context, CUstream_st* stream) : context_(context), stream_(stream) {}

  absl::Status LaunchWith(const Kernel& kernel, void** arguments) const;

  const GpuContext* context_;
  CUstream_st* stream_;
};

}  // namespace hashery::internal
