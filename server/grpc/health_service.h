#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "grpc/health/v1/health.grpc.pb.h"

namespace hashery {

// The standard health service. gRPC's own starts out serving, and so could vouch for a server that
// has yet to recover its sessions.
class HealthService final : public grpc::health::v1::Health::CallbackService {
 public:
  void SetServing(bool serving);
  // Stops serving, and ends the watches, which would otherwise hold up the server's stop.
  void Stop();

  grpc::ServerUnaryReactor* Check(grpc::CallbackServerContext* context,
                                  const grpc::health::v1::HealthCheckRequest* request,
                                  grpc::health::v1::HealthCheckResponse* response) override;
  grpc::ServerWriteReactor<grpc::health::v1::HealthCheckResponse>* Watch(
      grpc::CallbackServerContext* context,
      const grpc::health::v1::HealthCheckRequest* request) override;

 private:
  class Watcher;

  // Recursive, since gRPC may run a watcher's reaction inside the call that causes it.
  std::recursive_mutex mutex_;
  // All guarded by mutex_.
  bool serving_ = false;
  bool stopping_ = false;
  std::set<Watcher*> watchers_;
};

}  // namespace hashery
