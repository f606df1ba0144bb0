#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "absl/strings/str_join.h"
#include "engine/core/names.h"
#include "proto/grpc_target.h"
#include "server/grpc/health_service.h"
#include "server/grpc/pipelines.h"
#include "server/grpc/services.h"
#include "server/same_host/same_host_listener.h"

// jemalloc's settings. Smaller blocks stay mapped for a while, and so are not faulted in again for
// each request. Larger ones, such as an old index, go back to the system at once.
extern "C" {
const char* malloc_conf =
    "oversize_threshold:33554432,background_thread:true,max_background_threads:1";
}

namespace hashery {
namespace {

constexpr std::chrono::seconds kDrainTime(10);
constexpr int kSilenceMilliseconds = 300'000;

}  // namespace

void PrepareProcessToServe() {
  // Each session with a log keeps it open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // A limit on file size, or a reader of the log that has gone, fails a write and ends nothing.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  // It is never undone. When its last user goes, gRPC 1.51 may wait ten seconds to clean up.
  grpc_init();
}

Server::Server(Runtime& runtime, const ServerLimits& limits)
    : context_(std::make_unique<ServerContext>(runtime, limits)),
      health_(std::make_unique<HealthService>()),
      pipelines_(std::make_unique<Pipelines>(*context_)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Runtime& runtime,
                                                      const ServerOptions& options) {
  const std::vector<ListenAddress>& addresses = options.listen;
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<Server> server(new Server(runtime, options.limits));
  ServerContext& context = *server->context_;
  if (options.same_host_socket) {
    HASHERY_ASSIGN_OR_RETURN(
        server->same_host_, WithContext(SameHostListener::Start(context, *options.same_host_socket),
                                        "--same-host-socket"));
  }
  server->services_ = NewOperationServices(context, *server->pipelines_);
  server->services_.push_back(NewStorageService(context));

  grpc::ServerBuilder builder;
  builder.RegisterService(server->health_.get());
  for (const auto& service : server->services_) builder.RegisterService(service.get());
  // The runtime limits replies, since it can refuse one before the request has changed anything.
  builder.SetMaxReceiveMessageSize(static_cast<int>(runtime.options().max_message_bytes));
  // By default a second server would share the port, and get half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A caller that has vanished or frozen would otherwise keep its streams and replies for hours.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  std::vector<int> ports(addresses.size());
  std::vector<std::string> names;
  for (size_t i = 0; i < addresses.size(); ++i) {
    HASHERY_RETURN_IF_ERROR(addresses[i].CheckPathIsFree());
    builder.AddListeningPort(EscapeSocketPath(addresses[i].ToString()),
                             grpc::InsecureServerCredentials(), &ports[i]);
    names.push_back(Quoted(addresses[i].ToString()));
  }

  server->grpc_ = builder.BuildAndStart();
  if (server->grpc_ == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", absl::StrJoin(names, " and "),
        ": the address is in use, or cannot be bound here; choose another with --listen"));
  }
  for (size_t i = 0; i < addresses.size(); ++i) {
    server->addresses_.push_back(addresses[i].WithPort(ports[i]));
  }
  return server;
}

void Server::SetServing() { health_->SetServing(true); }

Server::~Server() {
  if (grpc_ == nullptr) return;
  health_->Stop();
  pipelines_->Stop();
  if (same_host_) same_host_->Stop();
  const auto deadline = std::chrono::system_clock::now() + kDrainTime;
  grpc_->Shutdown(deadline);
  if (same_host_) same_host_->Drain(deadline);
  grpc_.reset();
  context_->receivers.Stop();
  context_->repliers.Stop();
  // gRPC lets go of a reply's memory, which is the device's, a moment after its call has ended.
  while (context_->admission.usage().queued_bytes > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace hashery
