#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "engine/core/internal/names.h"
#include "server/access/local_token_files.h"
#include "server/grpc/services.h"
#include "server/in_process/guests.h"
#include "server/listener.h"
#include "server/monitoring/metrics_endpoint.h"
#include "server/replication/group.h"
#include "server/same_host/same_host_listener.h"

namespace hashery {
namespace {

constexpr std::chrono::seconds kDrainTime(10);

using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

// A connection that is refused can only be closed, so the log has the reason, once a minute.
void HandOver(ServerContext& context, const Listener& listener, FileDescriptor socket,
              Acceptor& acceptor) {
  // A current gRPC never closes a socket that was reset before it came, as by a health check.
  sockaddr peer{};
  socklen_t length = sizeof(peer);
  if (getpeername(socket.number(), &peer, &length) != 0) return;
  const absl::Status admitted = context.admission.AdmitConnection(socket);
  if (admitted.ok()) {
    Acceptor::NewConnectionParameters connection;
    connection.listener_fd = listener.descriptor();
    connection.fd = socket.Release();
    return acceptor.HandleNewConnection(&connection);
  }
  thread_local std::chrono::steady_clock::time_point quiet_until;
  const auto now = std::chrono::steady_clock::now();
  if (now < quiet_until) return;
  quiet_until = now + std::chrono::minutes(1);
  context.runtime.options().log({LogEvent::Level::kWarning, "connections_refused",
                                 absl::StrCat("refusing connections: ", admitted.message())});
}

// An empty path is no file.
absl::Status GiveSocketToGroup(const std::string& path, std::optional<gid_t> group) {
  if (!group || path.empty() || lchown(path.c_str(), static_cast<uid_t>(-1), *group) == 0) {
    return absl::OkStatus();
  }
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(
      absl::StrCat("--group: cannot give it ", QuotedPath(path), ": ", cause));
}

}  // namespace

Server::Server(Runtime& runtime, const ServerLimits& limits)
    : context_(std::make_unique<ServerContext>(runtime, limits)),
      health_(std::make_unique<HealthService>(
          context_->arrivals,
          [this] { return IsAlive() && context_->group->Describe().is_ready; })),
      pipelines_(std::make_unique<Pipelines>(*context_)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Runtime& runtime,
                                                      const ServerOptions& options) {
  std::unique_ptr<Server> server(new Server(runtime, options.limits));
  ServerContext& context = *server->context_;
  context.warning = options.warning;
  if (!options.tokens_path.empty()) {
    HASHERY_RETURN_IF_ERROR(WithContext(context.tokens.Follow(options.tokens_path), "--tokens"));
  } else if (!options.is_insecure && (!options.tls || options.tls->client_authorities.empty())) {
    server->local_token_ = NewLocalToken();
    context.tokens.RequireLocalToken(server->local_token_);
    RemoveDeadLocalTokens();
  }
  HASHERY_RETURN_IF_ERROR(server->Bind(options.listen));
  HASHERY_RETURN_IF_ERROR(server->OpenGroup(options.replication));
  if (options.metrics_listen) {
    const MetricsEndpoint::Sources sources{
        .metrics =
            [&context] {
              return context.metrics.Report(context.runtime,
                                            context.Describe(context.runtime.Totals()));
            },
        .is_alive = [&server = *server] { return server.IsAlive(); },
        .is_ready = [&health = *server->health_] { return health.is_serving(); }};
    HASHERY_ASSIGN_OR_RETURN(
        std::unique_ptr<Listener> listener,
        WithContext(Listener::Bind(*options.metrics_listen), "--metrics-listen"));
    server->metrics_ = std::make_unique<MetricsEndpoint>(std::move(listener), sources);
  }
  if (options.same_host_socket) {
    HASHERY_ASSIGN_OR_RETURN(
        server->same_host_, WithContext(SameHostListener::Start(context, *options.same_host_socket),
                                        "--same-host-socket"));
  }
  HASHERY_ASSIGN_OR_RETURN(server->guests_, Guests::Open(context));
  server->operations_ = OperationService::All();
  server->storage_ = NewStorageService(context);
  server->replication_ = NewReplicationService(context);

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  if (!options.tokens_path.empty()) LeaveOutReflection(builder);
  builder.RegisterService(server->health_.get());
  builder.RegisterService(server->storage_.get());
  builder.RegisterService(server->replication_.get());
  for (const auto& service : server->operations_) builder.RegisterService(service.get());
  server->loop_ = std::make_unique<EventLoop>(builder.AddCompletionQueue());
  SetTransportOptions(builder, context.limits);
  std::vector<std::shared_ptr<Acceptor>> acceptors;
  acceptors.reserve(options.listen.size());
  for (const ListenAddress& address : options.listen) {
    acceptors.push_back(builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        CredentialsFor(address, options.tls)));
  }

  server->grpc_ = builder.BuildAndStart();
  if (server->grpc_ == nullptr) return absl::InternalError("gRPC cannot start");
  server->health_->ServeOn(*server->loop_);
  for (const auto& service : server->operations_)
    service->ServeOn(*server->loop_, context, *server->pipelines_);
  // Before the first answer, so that a client that is refused finds the token when it looks again.
  const absl::Status shared = server->ShareAccess(options);
  server->loop_->Start();
  HASHERY_RETURN_IF_ERROR(shared);
  for (size_t i = 0; i < acceptors.size(); ++i) {
    Listener& listener = *server->listeners_[i];
    listener.Start([&context, &listener, acceptor = acceptors[i]](FileDescriptor socket) {
      HandOver(context, listener, std::move(socket), *acceptor);
    });
  }
  context.group->AskPeers();
  return server;
}

absl::Status Server::Bind(const std::vector<ListenAddress>& addresses) {
  for (const ListenAddress& address : addresses) {
    absl::StatusOr<std::unique_ptr<Listener>> listener =
        Listener::Bind(local_token_.empty() ? address : address.WithNumericHost());
    if (!listener.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat(listener.status().message(), "; choose another with --listen"));
    }
    addresses_.push_back(address.WithPort((*listener)->address().port()));
    listeners_.push_back(*std::move(listener));
  }
  return absl::OkStatus();
}

absl::Status Server::OpenGroup(GroupOptions options) {
  if (options.advertise.empty()) {
    // Another machine needs a TCP address, and one that is not loopback.
    const ListenAddress& best = *std::ranges::min_element(
        addresses_, {},
        [](const ListenAddress& each) { return std::pair(each.is_local(), each.is_socket()); });
    const bool is_everywhere = best.bare_host() == "0.0.0.0" || best.bare_host() == "::";
    options.advertise = is_everywhere ? absl::StrCat(":", best.port()) : best.ToString();
  }
  return context_->group->Open(std::move(options), [this] { health_->UpdateWatches(); });
}

bool Server::IsAlive() const { return std::ranges::none_of(listeners_, &Listener::is_dead); }

absl::Status Server::ShareAccess(const ServerOptions& options) {
  HASHERY_RETURN_IF_ERROR(GiveSocketToGroup(options.same_host_socket.value_or(""), options.group));
  for (const ListenAddress& address : addresses_) {
    HASHERY_RETURN_IF_ERROR(GiveSocketToGroup(address.socket_path(), options.group));
  }
  if (local_token_.empty()) return absl::OkStatus();
  token_files_.resize(addresses_.size());
  for (size_t i = 0; i < addresses_.size(); ++i) {
    HASHERY_RETURN_IF_ERROR(WriteLocalToken(i, options.group));
  }
  KeepLocalTokens(options.group, /*has_failed=*/false);
  return absl::OkStatus();
}

// Clients that hold an earlier file see its lock go, and find this one.
absl::Status Server::WriteLocalToken(size_t address, std::optional<gid_t> group) {
  HASHERY_ASSIGN_OR_RETURN(token_files_[address],
                           LocalTokenFiles::Write(local_token_, addresses_[address], group));
  context_->runtime.options().log(
      {LogEvent::Level::kInfo, "local_token",
       absl::StrCat(addresses_[address].ToString(), " lets in whoever can read ",
                    QuotedPath(token_files_[address]->path()))});
  return absl::OkStatus();
}

void Server::KeepLocalTokens(std::optional<gid_t> group, bool has_failed) {
  token_keeper_.PostAfter(std::chrono::seconds(1), [this, group, has_failed] {
    absl::Status status;
    for (size_t i = 0; i < token_files_.size(); ++i) {
      // The path of a socket that has been removed may be another server's by now.
      if (token_files_[i]->is_in_place() || listeners_[i]->is_dead()) continue;
      status.Update(WriteLocalToken(i, group));
    }
    if (!status.ok() && !has_failed) {
      context_->runtime.options().log(
          {LogEvent::Level::kError, "local_token_lost", std::string(status.message())});
    }
    KeepLocalTokens(group, !status.ok());
  });
}

void Server::SetServing() {
  context_->group->Start();
  health_->SetServing();
}

std::optional<ListenAddress> Server::metrics_address() const {
  return metrics_ ? std::optional(metrics_->address()) : std::nullopt;
}

Server::~Server() {
  if (grpc_ == nullptr) return;
  // The wait for the followers is a part of this time, since calls go on through it.
  const auto deadline = std::chrono::steady_clock::now() + kDrainTime;
  // gRPC cannot cancel a write to a caller that has stopped reading, and would wait for minutes.
  WorkerPool watchdog(1);
  watchdog.PostAfter(kDrainTime + std::chrono::seconds(1),
                     [this] { context_->admission.DropAllConnections(); });
  health_->Stop();
  context_->group->Stop();
  token_keeper_.Stop();
  token_files_.clear();
  for (const auto& listener : listeners_) listener->Stop();
  pipelines_->Stop();
  if (same_host_) same_host_->Stop();
  loop_->StopRequesting();
  grpc_->Shutdown(std::chrono::time_point_cast<std::chrono::system_clock::duration>(
      std::chrono::system_clock::now() + (deadline - std::chrono::steady_clock::now())));
  if (same_host_) same_host_->Drain(deadline);
  guests_->Close();
  loop_->Stop();
  grpc_.reset();
  context_->receivers.Stop();
  context_->repliers.Stop();
  // gRPC lets go of a reply's memory, which is the device's, a moment after its call has ended.
  while (context_->admission.queued_bytes() > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace hashery
