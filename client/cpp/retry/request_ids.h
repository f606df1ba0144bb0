#pragma once

#include <mutex>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "client/cpp/transport/process.h"
#include "engine/core/durability.h"

namespace hashery::internal {

// Hands out request ids. To the server, each write or ordered run in flight comes from a client of
// its own, a lane, so one thread's writes never push a slow write of another out of the server's
// window. Thread-safe.
class RequestIds {
 public:
  // The next id of an idle lane, or the first of a new one.
  RequestId Take();
  // Frees a lane, once its writes will not be sent again. `id` is the last that they used.
  void Release(const RequestId& id);
  // Up to `limit` values of RequestId::client.
  std::vector<uint64_t> IdleClients(size_t limit) const;

 private:
  struct Lanes {
    std::mutex mutex;
    std::vector<RequestId> idle ABSL_GUARDED_BY(mutex);  // Each lane's last id.
  };

  // A forked child that went on in its parent's lanes would have its writes taken for repeats.
  const PerProcess<Lanes> lanes_;
};

}  // namespace hashery::internal
