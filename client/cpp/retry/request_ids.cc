#include "client/cpp/retry/request_ids.h"

#include <random>

namespace hashery::internal {

RequestId RequestIds::Take() {
  RequestId id;
  {
    const std::scoped_lock lock(lanes_->mutex);
    if (!lanes_->idle.empty()) {
      id = lanes_->idle.back();
      lanes_->idle.pop_back();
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
  const std::scoped_lock lock(lanes_->mutex);
  lanes_->idle.push_back(id);
}

std::vector<uint64_t> RequestIds::IdleClients(size_t limit) const {
  std::vector<uint64_t> clients;
  const std::scoped_lock lock(lanes_->mutex);
  for (const RequestId& id : lanes_->idle) {
    if (clients.size() < limit) clients.push_back(id.client);
  }
  return clients;
}

}  // namespace hashery::internal
