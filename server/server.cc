#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include <chrono>

#include "absl/strings/str_join.h"
#include "engine/core/names.h"
#include "proto/grpc_target.h"
#include "server/health_service.h"
#include "server/services.h"

namespace hashery {
namespace {

constexpr std::chrono::seconds kDrainTime(10);

}  // namespace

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
