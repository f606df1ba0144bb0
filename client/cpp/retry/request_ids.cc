#include "client/cpp/retry/request_ids.h"

#include "engine/core/internal/identity.h"

namespace hashery::internal {

RequestId RequestIds::Take() {
  RequestId id;
  {
    const MutexLock lock(clients_->mutex);
    if (!clients_->idle.empty()) {
      id = clients_->idle.back();
      clients_->idle.pop_back();
    }
  }
  if (!id.is_set()) id.client = RandomId();
  id.oldest_pending = ++id.sequence;
  return id;
}

void RequestIds::Release(const RequestId& id) {
  const MutexLock lock(clients_->mutex);
  clients_->idle.push_back(id);
}

std::vector<uint64_t> RequestIds::IdleClients(size_t limit) const {
  std::vector<uint64_t> clients;
  const MutexLock lock(clients_->mutex);
  for (const RequestId& id : clients_->idle) {
    if (clients.size() < limit) clients.push_back(id.client);
  }
  return clients;
}

}  // namespace hashery::internal
