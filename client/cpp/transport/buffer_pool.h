#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/tensors.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// Mapped memory, which its destructor unmaps.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  // On the GPU, work that is already queued may use a buffer after the host has let go of it.
  virtual void MarkLastUse(CUstream_st* /*stream*/) {}
  virtual absl::Status AwaitLastUse() { return absl::OkStatus(); }

  std::span<std::byte> bytes;
  uint64_t number = 0;  // The server's name for a staging buffer.
};

// Maps a memfd, or with -1, private memory.
absl::StatusOr<std::unique_ptr<Buffer>> MapHostBuffer(int descriptor, int64_t bytes);

// The size to allocate, so that calls of about the same size share buffers. It wastes under 1/4.
int64_t SizeClass(int64_t bytes);

// Lends buffers, and keeps those that come back, up to a limit. A loan may outlive the pool.
// Thread-safe.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // Hears the number of each buffer that the pool gives up.
  using OnDrop = std::function<void(uint64_t)>;
  struct Location {
    uint64_t number;
    int64_t offset;
  };

  explicit BufferPool(
      int64_t max_idle_bytes, OnDrop on_drop = [](uint64_t) {})
      : max_idle_bytes_(max_idle_bytes), on_drop_(std::move(on_drop)) {}

  // An idle buffer of at least this size and not much more, or null. `stream` will use it.
  std::shared_ptr<Buffer> TakeIdle(int64_t bytes, CUstream_st* stream = nullptr);
  // Lends a new buffer.
  std::shared_ptr<Buffer> Adopt(std::unique_ptr<Buffer> buffer, CUstream_st* stream = nullptr);
  // For a pool of private memory: an idle buffer or a new one, or a few bytes from the heap.
  absl::StatusOr<std::shared_ptr<std::byte>> TakePrivate(int64_t bytes);

  // Where these bytes are, if they are all in one of the pool's buffers.
  std::optional<Location> Locate(std::span<const std::byte> bytes);

  // Returns whether there were any.
  bool DropIdle();
  // From now on, no buffer is located or lent again.
  void Close();

 private:
  using Buffers = std::vector<std::unique_ptr<Buffer>>;

  std::shared_ptr<Buffer> Lend(std::unique_ptr<Buffer> buffer, CUstream_st* stream);
  void Return(std::unique_ptr<Buffer> buffer, bool is_reusable);
  void Drop(Buffers buffers);

  const int64_t max_idle_bytes_;
  const OnDrop on_drop_;
  Mutex mutex_;
  std::map<const std::byte*, const Buffer*> by_address_ ABSL_GUARDED_BY(mutex_);
  Buffers idle_ ABSL_GUARDED_BY(mutex_);  // The longest idle first.
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hashery::internal
