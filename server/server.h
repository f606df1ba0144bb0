#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/runtime/runtime.h"
#include "engine/storage/worker_pool.h"
#include "server/access/tls.h"
#include "server/admission.h"
#include "server/listen_address.h"
#include "server/replication/group_options.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace hashery {

class EventLoop;
class Guests;
class HealthService;
class Listener;
class LocalTokenFiles;
class MetricsEndpoint;
class OperationService;
class Pipelines;
class SameHostListener;
struct ServerContext;

struct ServerOptions {
  std::vector<ListenAddress> listen;
  // A path, or empty for a name of the server's choice. Left out, there is no same-host channel.
  std::optional<std::string> same_host_socket = "";
  ServerLimits limits;
  // For every TCP address.
  std::optional<TlsFiles> tls;
  // Without one, or client certificates, callers need the server's local token.
  std::string tokens_path;
  // Does without the local token.
  bool is_insecure = false;
  // Its members may read the local token, and use the socket files.
  std::optional<gid_t> group;
  std::optional<ListenAddress> metrics_listen;
  GroupOptions replication;
  // For its operator, in ServerInfo.
  std::string warning;
};

// Sets up the process for serving. Call it once the signal mask is what all threads should have.
void PrepareProcessToServe();

// Serves a runtime over gRPC, with the standard health and reflection services, over the same-host
// channel, and to its own process.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(Runtime& runtime,
                                                       const ServerOptions& options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // Stops taking calls, and lets those in progress finish.
  ~Server();

  // Call it once the sessions are recovered. The health check says not serving until then.
  void SetServing();

  // In the order given, with the real port in place of 0.
  const std::vector<ListenAddress>& addresses() const { return addresses_; }
  std::optional<ListenAddress> metrics_address() const;
  // For calls from this process.
  const std::shared_ptr<Guests>& guests() const { return guests_; }

 private:
  Server(Runtime& runtime, const ServerLimits& limits);

  absl::Status Bind(const std::vector<ListenAddress>& addresses);
  absl::Status OpenGroup(GroupOptions options);
  // Whether new clients can reach every address.
  bool IsAlive() const;
  // Lets the server's own user in, and its group if it has one. The addresses are bound by now.
  absl::Status ShareAccess(const ServerOptions& options);
  absl::Status WriteLocalToken(size_t address, std::optional<gid_t> group);
  // Puts back each second what a cleaner of /tmp has removed. It logs only the first of a run of
  // failures.
  void KeepLocalTokens(std::optional<gid_t> group, bool has_failed);

  std::vector<ListenAddress> addresses_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  std::string local_token_;  // Empty if there is none.
  // One for each address, if there is a local token. After the start, only token_keeper_ uses them.
  std::vector<std::unique_ptr<LocalTokenFiles>> token_files_;
  WorkerPool token_keeper_{1};
  const std::unique_ptr<ServerContext> context_;
  const std::unique_ptr<HealthService> health_;
  const std::unique_ptr<Pipelines> pipelines_;
  std::unique_ptr<SameHostListener> same_host_;
  std::shared_ptr<Guests> guests_;
  std::vector<std::unique_ptr<OperationService>> operations_;
  std::unique_ptr<grpc::Service> storage_;
  std::unique_ptr<grpc::Service> replication_;
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<MetricsEndpoint> metrics_;
};

}  // namespace hashery
