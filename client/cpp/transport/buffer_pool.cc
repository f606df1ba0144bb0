#include "client/cpp/transport/buffer_pool.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <system_error>

#include "client/cpp/transport/process.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"
#include "proto/attachments.h"

namespace hashery::internal {
namespace {

// The server's --max-buffers is shared by all its clients.
constexpr size_t kMostIdleBuffers = 256;
// No buffer on the GPU is smaller.
constexpr int64_t kGpuPageBytes = int64_t{2} << 20;

class HostBuffer final : public Buffer {
 public:
  ~HostBuffer() override { munmap(bytes.data(), bytes.size()); }
};

}  // namespace

absl::StatusOr<std::unique_ptr<Buffer>> MapHostBuffer(int descriptor, int64_t bytes) {
  const bool is_shared = descriptor >= 0;
  if (struct stat file{}; is_shared && (fstat(descriptor, &file) != 0 || file.st_size < bytes)) {
    return absl::InternalError("the server's staging buffer is smaller than it says");
  }
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
           is_shared ? MAP_SHARED | MAP_POPULATE : MAP_PRIVATE | MAP_ANONYMOUS, descriptor, 0);
  if (memory == MAP_FAILED) {
    const std::string cause = std::generic_category().message(errno);
    return ResourceExhausted("cannot map ", FormatByteSize(bytes), " in the client: ", cause);
  }
  if (!is_shared) madvise(memory, bytes, MADV_HUGEPAGE);
  std::unique_ptr<Buffer> buffer = std::make_unique<HostBuffer>();
  buffer->bytes = {static_cast<std::byte*>(memory), static_cast<size_t>(bytes)};
  return buffer;
}

int64_t SizeClass(int64_t bytes) {
  constexpr int64_t kSmallestStep = int64_t{64} << 10;
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  const int64_t step = std::max(power / 4, kSmallestStep);
  return (bytes + step - 1) / step * step;
}

std::shared_ptr<Buffer> BufferPool::TakeIdle(int64_t bytes, CUstream_st* stream) {
  std::unique_ptr<Buffer> buffer;
  {
    const MutexLock lock(mutex_);
    // Among equals the last one back wins, as it is likeliest to be in the cache.
    int64_t largest = std::max(2 * SizeClass(bytes), kGpuPageBytes);
    auto best = idle_.end();
    for (auto candidate = idle_.begin(); candidate != idle_.end(); ++candidate) {
      const int64_t size = std::ssize((*candidate)->bytes);
      if (size < bytes || size > largest) continue;
      best = candidate;
      largest = size;
    }
    if (best == idle_.end()) return nullptr;
    buffer = std::move(*best);
    idle_.erase(best);
    idle_bytes_ -= std::ssize(buffer->bytes);
  }
  return Lend(std::move(buffer), stream);
}

std::shared_ptr<Buffer> BufferPool::Adopt(std::unique_ptr<Buffer> buffer, CUstream_st* stream) {
  {
    const MutexLock lock(mutex_);
    by_address_[buffer->bytes.data()] = buffer.get();
  }
  return Lend(std::move(buffer), stream);
}

absl::StatusOr<std::shared_ptr<std::byte>> BufferPool::TakePrivate(int64_t bytes) {
  if (bytes < kSmallestAttachment) {
    const auto few = std::make_shared<std::vector<std::byte>>(bytes);
    return std::shared_ptr<std::byte>(few, few->data());
  }
  std::shared_ptr<Buffer> buffer = TakeIdle(bytes);
  if (buffer == nullptr) {
    HASHERY_ASSIGN_OR_RETURN(auto mapped, MapHostBuffer(-1, SizeClass(bytes)));
    buffer = Adopt(std::move(mapped));
  }
  return std::shared_ptr<std::byte>(buffer, buffer->bytes.data());
}

std::optional<BufferPool::Location> BufferPool::Locate(std::span<const std::byte> bytes) {
  const MutexLock lock(mutex_);
  const auto after = by_address_.upper_bound(bytes.data());
  if (is_closed_ || after == by_address_.begin()) return std::nullopt;
  const Buffer& buffer = *std::prev(after)->second;
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(buffer.bytes.data());
  if (offset + bytes.size() > buffer.bytes.size()) return std::nullopt;
  return Location{buffer.number, static_cast<int64_t>(offset)};
}

bool BufferPool::DropIdle() {
  Buffers dropped;
  {
    const MutexLock lock(mutex_);
    dropped.swap(idle_);
    idle_bytes_ = 0;
  }
  const bool had_any = !dropped.empty();
  Drop(std::move(dropped));
  return had_any;
}

void BufferPool::Close() {
  {
    const MutexLock lock(mutex_);
    is_closed_ = true;
  }
  DropIdle();
}

std::shared_ptr<Buffer> BufferPool::Lend(std::unique_ptr<Buffer> buffer, CUstream_st* stream) {
  return {buffer.release(), [lender = weak_from_this(), stream, generation = ProcessGeneration(),
                             forks = ForkCount()](Buffer* lent) {
            if (generation != ProcessGeneration()) return;
            std::unique_ptr<Buffer> back(lent);
            back->MarkLastUse(stream);
            // A child that was forked meanwhile may still read the shared memory.
            const bool is_reusable = forks == ForkCount();
            if (const auto pool = lender.lock()) pool->Return(std::move(back), is_reusable);
          }};
}

void BufferPool::Return(std::unique_ptr<Buffer> buffer, bool is_reusable) {
  Buffers dropped;
  {
    const MutexLock lock(mutex_);
    if (is_reusable && !is_closed_ && std::ssize(buffer->bytes) <= max_idle_bytes_) {
      idle_bytes_ += std::ssize(buffer->bytes);
      idle_.push_back(std::move(buffer));
    } else {
      dropped.push_back(std::move(buffer));
    }
    while (idle_bytes_ > max_idle_bytes_ || idle_.size() > kMostIdleBuffers) {
      idle_bytes_ -= std::ssize(idle_.front()->bytes);
      dropped.push_back(std::move(idle_.front()));
      idle_.erase(idle_.begin());
    }
  }
  Drop(std::move(dropped));
}

void BufferPool::Drop(Buffers buffers) {
  for (std::unique_ptr<Buffer>& buffer : buffers) {
    {
      const MutexLock lock(mutex_);
      by_address_.erase(buffer->bytes.data());
    }
    const uint64_t number = buffer->number;
    buffer.reset();
    on_drop_(number);
  }
}

}  // namespace hashery::internal
