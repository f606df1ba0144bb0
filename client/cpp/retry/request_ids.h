#pragma once

#include <vector>

#include "client/cpp/transport/process.h"
#include "engine/core/durability.h"
#include "engine/core/internal/mutex.h"

namespace hashery::internal {

// Hands out request ids. To the server, each write or ordered run in flight comes from a client of
// its own, so one thread's writes never push a slow write of another out of the server's window.
// Thread-safe.
class RequestIds {
 public:
  // The next id of an idle client, or the first of a new one.
  RequestId Take();
  // Frees an id's client, once its writes will not be sent again. `id` is the last that they used.
  void Release(const RequestId& id);
  // Up to `limit` values of RequestId::client.
  std::vector<uint64_t> IdleClients(size_t limit) const;

 private:
  struct Clients {
    Mutex mutex;
    std::vector<RequestId> idle ABSL_GUARDED_BY(mutex);  // Each client's last id.
  };

  // A forked child that used its parent's clients would have its writes taken for repeats.
  const PerProcess<Clients> clients_;
};

}  // namespace hashery::internal
