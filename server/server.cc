#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>
#include <malloc.h>
#include <sys/resource.h>

#include <chrono>
#include <csignal>

#include "absl/strings/str_join.h"
#include "engine/core/names.h"
#include "proto/grpc_target.h"
#include "server/health_service.h"
#include "server/services.h"

namespace hashery {
namespace {

constexpr std::chrono::seconds kDrainTime(10);

}  // namespace

void PrepareProcessToServe() {
  // Otherwise each large message is mapped, faulted in page by page, and unmapped again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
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

Server::Server() : health_(std::make_unique<HealthService>()) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Runtime& runtime,
                                                      const std::vector<ListenAddress>& addresses) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<Server> server(new Server());
  server->services_.push_back(NewGridService(runtime));
  server->services_.push_back(NewSessionService(runtime));
  server->services_.push_back(NewStorageService(runtime));
  server->services_.push_back(NewTableService(runtime));
  server->services_.push_back(NewVoxelService(runtime));

  grpc::ServerBuilder builder;
  builder.RegisterService(server->health_.get());
  for (const auto& service : server->services_) builder.RegisterService(service.get());
  // The runtime limits replies, since it can refuse one before the request has changed anything.
  builder.SetMaxReceiveMessageSize(static_cast<int>(runtime.options().max_message_bytes));
  // By default a second server would share the port, and get half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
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
  grpc_->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

}  // namespace hashery
