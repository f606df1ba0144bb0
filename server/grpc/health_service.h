#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/grpc/event_loop.h"

namespace hashery {

// The standard health service. gRPC's own starts out serving, and so could vouch for a server that
// has yet to recover its sessions.
class HealthService final : public grpc::health::v1::Health::AsyncService {
 public:
  // While `is_alive` says no, a check says not serving.
  explicit HealthService(std::function<bool()> is_alive) : is_alive_(std::move(is_alive)) {}

  void SetServing(bool serving);
  // Stops serving, and ends the watches, which would otherwise hold up the server's stop.
  void Stop();
  // Once the server has started.
  void ServeOn(EventLoop& loop);

 private:
  class Watcher;

  void ServeChecks(EventLoop& loop);

  const std::function<bool()> is_alive_;
  std::mutex mutex_;
  // All guarded by mutex_.
  bool serving_ = false;
  bool stopping_ = false;
  std::set<Watcher*> watchers_;
};

}  // namespace hashery
