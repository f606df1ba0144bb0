#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/storage/worker_pool.h"
#include "server/listener.h"

namespace hashery {

// Serves /metrics, /healthz and /readyz over plain HTTP.
class MetricsEndpoint {
 public:
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> is_alive;
    std::function<bool()> is_ready;
  };

  MetricsEndpoint(std::unique_ptr<Listener> listener, const Sources& sources);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  ~MetricsEndpoint();

  // With the real port.
  const ListenAddress& address() const { return listener_->address(); }

 private:
  class Routes;

  std::unique_ptr<Routes> routes_;
  WorkerPool threads_;
  const std::unique_ptr<Listener> listener_;
};

}  // namespace hashery
