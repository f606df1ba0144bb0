#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "server/listen_address.h"

namespace httplib {
class Server;
}  // namespace httplib

namespace hashery {

// Serves /metrics, /healthz and /readyz over plain HTTP.
class MetricsEndpoint {
 public:
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> is_ready;
  };

  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const ListenAddress& address,
                                                                const Sources& sources);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  ~MetricsEndpoint();

  // With the real port.
  const ListenAddress& address() const { return address_; }

 private:
  MetricsEndpoint(std::unique_ptr<httplib::Server> bound, ListenAddress address);

  const std::unique_ptr<httplib::Server> http_;
  const ListenAddress address_;
  std::thread thread_;
};

}  // namespace hashery
