#include "server/monitoring/metrics_endpoint.h"

#include <httplib.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"

namespace hashery {
namespace {

using Clock = std::chrono::steady_clock;

// Together they hold fewer descriptors than callers leave free.
constexpr int kHttpThreads = 8;
constexpr size_t kMostWaitingRequests = 16;
constexpr size_t kLongestHead = 8192;
constexpr std::chrono::seconds kTimeToAsk(1);
constexpr std::chrono::seconds kTimeToRead(10);

bool IsReadyBy(const FileDescriptor& socket, int16_t events, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  pollfd awaited{socket.number(), events};
  return poll(&awaited, 1, static_cast<int>(std::max<int64_t>(left.count(), 0))) > 0;
}

// The request's line and headers, or as much of them as comes in time and is allowed.
std::string ReadHead(const FileDescriptor& socket, Clock::time_point deadline) {
  std::string head;
  std::array<char, kLongestHead> piece{};
  while (!absl::StrContains(head, "\r\n\r\n") && IsReadyBy(socket, POLLIN, deadline)) {
    const ssize_t length = recv(socket.number(), piece.data(), kLongestHead - head.size(), 0);
    if (length <= 0) break;
    head.append(piece.data(), length);
  }
  return head;
}

void SendAll(const FileDescriptor& socket, absl::string_view text) {
  const Clock::time_point deadline = Clock::now() + kTimeToRead;
  while (!text.empty() && IsReadyBy(socket, POLLOUT, deadline)) {
    const ssize_t length = send(socket.number(), text.data(), text.size(), MSG_NOSIGNAL);
    if (length <= 0) break;
    text.remove_prefix(length);
  }
}

void AnswerProbe(bool is_well, const std::string& word, httplib::Response& response) {
  response.status = is_well ? 200 : 503;
  response.set_content((is_well ? "" : "not ") + word + "\n", "text/plain");
}

}  // namespace

// httplib gets only the head of a request. From a socket, it would read headers and chunked bodies
// of any length into memory.
class MetricsEndpoint::Routes : private httplib::Server {
 public:
  explicit Routes(const Sources& sources) {
    set_pre_routing_handler([](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "GET" || request.method == "HEAD") return HandlerResponse::Unhandled;
      response.status = 405;
      response.set_header("Allow", "GET, HEAD");
      return HandlerResponse::Handled;
    });
    Get("/metrics", [sources](const httplib::Request&, httplib::Response& response) {
      response.set_content(sources.metrics(), "text/plain; version=0.0.4; charset=utf-8");
    });
    Get("/healthz", [sources](const httplib::Request&, httplib::Response& response) {
      AnswerProbe(sources.is_alive(), "alive", response);
    });
    Get("/readyz", [sources](const httplib::Request&, httplib::Response& response) {
      AnswerProbe(sources.is_ready(), "ready", response);
    });
  }

  std::string Answer(const std::string& head) {
    // What is written to it follows the head.
    httplib::detail::BufferStream stream;
    stream.write(head.data(), head.size());
    bool is_closed = false;
    process_request(stream, /*close_connection=*/true, is_closed, nullptr);
    return stream.get_buffer().substr(head.size());
  }
};

MetricsEndpoint::MetricsEndpoint(std::unique_ptr<Listener> listener, const Sources& sources)
    : threads_(kHttpThreads), listener_(std::move(listener)) {
  // httplib's constructor ignores SIGPIPE, for the whole process.
  struct sigaction on_broken_pipe{};
  sigaction(SIGPIPE, nullptr, &on_broken_pipe);
  routes_ = std::make_unique<Routes>(sources);
  sigaction(SIGPIPE, &on_broken_pipe, nullptr);
  listener_->Start([this](FileDescriptor accepted) {
    if (threads_.backlog() >= kMostWaitingRequests) return;
    threads_.Post([this, socket = std::make_shared<FileDescriptor>(std::move(accepted)),
                   deadline = Clock::now() + kTimeToAsk] {
      SendAll(*socket, routes_->Answer(ReadHead(*socket, deadline)));
    });
  });
}

MetricsEndpoint::~MetricsEndpoint() = default;

}  // namespace hashery
