#include "native/server.h"

#include "client/cpp/transport/in_process_calls.h"
#include "native/hosted_server.h"

namespace hashery {

class InProcessServer::Link final : public internal::InProcessLink {
 public:
  Link(std::shared_ptr<HostedServer> server, InProcessOptions options)
      : server_(std::move(server)), options_(std::move(options)) {}

  HostedServer& server() const { return *server_; }

  bool is_inherited() const override { return !server_->CheckProcess().ok(); }
  const std::string& gpu_uuid() const override { return server_->gpu_uuid(); }

  absl::StatusOr<std::unique_ptr<InProcessLine>> OpenLine() override {
    // UNAVAILABLE would be tried again, and nothing starts this server again.
    if (server_->guests()->is_closed()) {
      return absl::FailedPreconditionError("the server has been stopped");
    }
    return std::make_unique<GuestLine>(server_->guests());
  }

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(const internal::Gpu& gpu,
                                                      int64_t bytes) override {
    return options_.allocate ? options_.allocate(bytes, gpu.stream()) : gpu.Allocate(bytes);
  }

 private:
  const std::shared_ptr<HostedServer> server_;
  const InProcessOptions options_;
};

absl::StatusOr<InProcessServer> InProcessServer::Start(const std::vector<std::string>& flags,
                                                       InProcessOptions options) {
  HASHERY_ASSIGN_OR_RETURN(auto server, HostedServer::Start(flags, options.log_descriptor));
  return InProcessServer(std::make_shared<Link>(std::move(server), std::move(options)));
}

const std::string& InProcessServer::address() const { return link_->server().address(); }

absl::StatusOr<Client> InProcessServer::Connect(ConnectOptions options) const {
  // Those in the environment are for some other server.
  options.token = options.token.value_or("");
  options.replicas = "";
  if (options.transport == TransportKind::kAuto) options.in_process = link_;
  return Client::Connect(address(), options);
}

absl::Status InProcessServer::Stop() const { return link_->server().Stop(); }

}  // namespace hashery
