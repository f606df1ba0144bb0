#include "server/monitoring/metrics_endpoint.h"

#include <httplib.h>

#include <utility>

#include "engine/core/names.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    const ListenAddress& address, const Sources& sources) {
  constexpr size_t kHttpThreads = 8;
  auto http = std::make_unique<httplib::Server>();
  http->new_task_queue = [] { return new httplib::ThreadPool(kHttpThreads); };
  // A connection holds a thread, so none is kept for the next request.
  http->set_keep_alive_max_count(1)
      .set_keep_alive_timeout(1)
      .set_read_timeout(1)
      .set_payload_max_length(0);
  // By default a second server would share the port.
  http->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  http->Get("/metrics", [sources](const httplib::Request&, httplib::Response& response) {
    response.set_content(sources.metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
  http->Get("/healthz", [](const httplib::Request&, httplib::Response& response) {
    response.set_content("alive\n", "text/plain");
  });
  http->Get("/readyz", [sources](const httplib::Request&, httplib::Response& response) {
    const bool is_ready = sources.is_ready();
    response.status = is_ready ? 200 : 503;
    response.set_content(is_ready ? "ready\n" : "not ready\n", "text/plain");
  });

  int port = address.port();
  if (port == 0 ? (port = http->bind_to_any_port(address.bare_host())) < 0
                : !http->bind_to_port(address.bare_host(), port)) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot listen on ", Quoted(address.ToString()),
                     ": the address is in use, or cannot be bound here"));
  }
  return std::unique_ptr<MetricsEndpoint>(
      new MetricsEndpoint(std::move(http), address.WithPort(port)));
}

MetricsEndpoint::MetricsEndpoint(std::unique_ptr<httplib::Server> bound, ListenAddress address)
    : http_(std::move(bound)),
      address_(std::move(address)),
      thread_([this] { http_->listen_after_bind(); }) {
  // A stop before then would be lost.
  while (!http_->is_running()) std::this_thread::yield();
}

MetricsEndpoint::~MetricsEndpoint() {
  http_->stop();
  thread_.join();
}

}  // namespace hashery
