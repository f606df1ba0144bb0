#include "server/same_host/staging_buffers.h"

#include <atomic>
#include <chrono>
#include <iterator>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "server/same_host/call_handler.h"
#include "server/server_context.h"

namespace hashery {
namespace {

absl::Status NoSuchBuffer(uint64_t buffer) {
  return InvalidArgument("buffer: got ", buffer, ", which is none of this client's");
}

}  // namespace

absl::StatusOr<FileDescriptor> StagingBuffers::Allocate(const v1::AllocateBuffer& request,
                                                        v1::StagingBuffer& reply) {
  constexpr int64_t kLargestBuffer = int64_t{1} << 40;
  const bool is_on_gpu = request.kind() == v1::BUFFER_KIND_GPU;
  if (!is_on_gpu && request.kind() != v1::BUFFER_KIND_HOST) {
    return InvalidArgument("kind: got ", static_cast<int>(request.kind()),
                           ", expected host or GPU");
  }
  if (request.bytes() <= 0) {
    return InvalidArgument("bytes: got ", request.bytes(), ", expected at least 1");
  }
  if (request.bytes() > kLargestBuffer) {
    return ResourceExhausted("bytes: got ", request.bytes(),
                             ", more than any --max-buffer-bytes allows one buffer");
  }
  const int64_t bytes =
      RoundUp(request.bytes(), is_on_gpu ? Mapping::kUnit : sysconf(_SC_PAGESIZE));
  context_.freed_buffers.Sweep();
  HASHERY_ASSIGN_OR_RETURN(Admission::BufferShares shares, context_.admission.AdmitBuffer(bytes));
  Device& device = context_.runtime.device();
  const MemoryBudget::KeepSpare spare(0);
  HASHERY_ASSIGN_OR_RETURN(SharedMemory shared, is_on_gpu ? device.ShareGpuMemory(bytes)
                                                          : ShareHostMemory(device, bytes));

  static std::atomic<uint64_t> last_number = 0;
  reply.set_buffer(++last_number);
  reply.set_bytes(bytes);
  // When its last user goes, the buffer is unmapped, but counts for as long as a client has it.
  auto release = [&freed = context_.freed_buffers, mapping = std::move(shared.owner),
                  witness = std::move(shared.witness),
                  shares = std::move(shares)](const void* /*bytes*/) mutable {
    mapping.reset();
    if (witness.is_open()) freed.Add(std::move(witness), std::move(shares));
  };
  std::shared_ptr<const void> owner(shared.bytes.data(), std::move(release));
  const MutexLock lock(mutex_);
  buffers_[reply.buffer()] = {shared.bytes, is_on_gpu ? Memory::kGpu : Memory::kHost,
                              std::move(owner)};
  return std::move(shared.descriptor);
}

absl::Status StagingBuffers::Free(uint64_t buffer) {
  MutexLock lock(mutex_);
  // Unmapped without the lock, since that may wait for the GPU.
  const auto freed = buffers_.extract(buffer);
  lock.Unlock();
  return freed ? absl::OkStatus() : NoSuchBuffer(buffer);
}

absl::StatusOr<SharedRange> StagingBuffers::Find(uint64_t buffer, int64_t offset,
                                                 int64_t bytes) const {
  const MutexLock lock(mutex_);
  const auto found = buffers_.find(buffer);
  if (found == buffers_.end()) return NoSuchBuffer(buffer);
  const SharedRange& whole = found->second;
  HASHERY_ASSIGN_OR_RETURN(const auto part, PartOfBuffer(whole.bytes, buffer, offset, bytes));
  return SharedRange{part, whole.memory, whole.owner};
}

void FreedBuffers::Add(FileDescriptor witness, Admission::BufferShares shares,
                       std::shared_ptr<const void> memory) {
  Freed freed{std::move(shares), std::move(witness), std::move(memory)};
  if (!IsHeldAnywhere(freed.witness)) return;
  const MutexLock lock(mutex_);
  held_.push_back(std::move(freed));
  if (!std::exchange(is_sweeping_, true)) timer_.Post([this] { SweepUntilEmpty(); });
}

void FreedBuffers::Sweep() {
  const MutexLock lock(mutex_);
  std::erase_if(held_, [](const Freed& freed) { return !IsHeldAnywhere(freed.witness); });
}

void FreedBuffers::SweepUntilEmpty() {
  Sweep();
  const MutexLock lock(mutex_);
  is_sweeping_ = !held_.empty();
  if (is_sweeping_) timer_.PostAfter(std::chrono::seconds(1), [this] { SweepUntilEmpty(); });
}

}  // namespace hashery
