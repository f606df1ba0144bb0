#include "client/cpp/request_ids.h"

#include <unistd.h>

#include <random>
#include <utility>

namespace hashery::internal {

RequestId RequestIds::Take() {
  RequestId id;
  const pid_t process = getpid();
  {
    const std::scoped_lock lock(mutex_);
    // A forked child that went on in its parent's lanes would have its writes taken for repeats.
    if (std::exchange(process_, process) != process) idle_.clear();
    if (!idle_.empty()) {
      id = idle_.back();
      idle_.pop_back();
    }
  }
  if (!id.is_set()) {
    std::random_device entropy;
    id.client = std::uniform_int_distribution<uint64_t>(1)(entropy);
  }
  id.oldest_pending = ++id.sequence;
  return id;
}

void RequestIds::Release(const RequestId& id) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(id);
}

}  // namespace hashery::internal
