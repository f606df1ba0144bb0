#pragma once

#include <functional>
#include <set>

#include "engine/core/internal/mutex.h"
#include "server/grpc/raw_service.h"

namespace hashery {

// The standard health service. gRPC's own starts out serving, and so could vouch for a server that
// has yet to recover its sessions. It needs no token, so it bounds what any stranger can make it
// hold.
class HealthService final : public RawService {
 public:
  // While `is_alive` says no, a check says not serving.
  HealthService(Arrivals& arrivals, std::function<bool()> is_alive);

  void SetServing();
  bool is_serving() const;
  // Stops serving, and ends the watches, which would otherwise hold up the server's stop.
  void Stop();
  // Once the server has started.
  void ServeOn(EventLoop& loop);

 private:
  class Watcher;

  Arrivals& arrivals_;
  const std::function<bool()> is_alive_;
  mutable Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<Watcher*> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery
