#include "server/same_host/freed_buffers.h"

#include <chrono>
#include <utility>

#include "engine/device/shared_memory.h"

namespace hashery {

void FreedBuffers::Add(FileDescriptor witness, Admission::BufferShares shares) {
  Freed freed{std::move(shares), std::move(witness)};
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
