#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "grpcpp/impl/service_type.h"
#include "server/grpc/arrivals.h"
#include "server/grpc/event_loop.h"

namespace hashery {

// The standard health service. gRPC's own starts out serving, and so could vouch for a server that
// has yet to recover its sessions. It needs no token, so it bounds what any stranger can make it
// hold.
class HealthService final : public grpc::Service {
 public:
  // While `is_alive` says no, a check says not serving.
  HealthService(Arrivals& arrivals, std::function<bool()> is_alive);

  void SetServing(bool serving);
  // Stops serving, and ends the watches, which would otherwise hold up the server's stop.
  void Stop();
  // Once the server has started.
  void ServeOn(EventLoop& loop);

 private:
  class Watcher;

  void ServeChecks(EventLoop& loop);

  Arrivals& arrivals_;
  const std::function<bool()> is_alive_;
  std::mutex mutex_;
  // All guarded by mutex_.
  bool serving_ = false;
  bool stopping_ = false;
  std::set<Watcher*> watchers_;
};

}  // namespace hashery
