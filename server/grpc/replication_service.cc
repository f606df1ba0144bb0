#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/sync_stream.h"
#include "server/grpc/grpc_call.h"
#include "server/grpc/services.h"
#include "server/replication/group.h"

namespace hashery {
namespace {

// A server that listens on every interface gives only ":PORT", and is reached where it called from.
std::string AddressOfCaller(const std::string& given, const grpc::ServerContext& rpc) {
  // gRPC writes "ipv4:HOST:PORT" or "ipv6:%5BHOST%5D:PORT".
  const std::string peer = absl::StrReplaceAll(rpc.peer(), {{"%5B", "["}, {"%5D", "]"}});
  if (!absl::StartsWith(given, ":")) return given;
  if (!absl::StartsWith(peer, "ipv")) return "127.0.0.1" + given;
  const size_t host = peer.find(':') + 1;
  return peer.substr(host, peer.rfind(':') - host) + given;
}

// A follower's call lasts as long as it follows, on one of gRPC's threads, and counts as a stream.
// Its replies go out as raw bytes, so that no change is copied.
class ReplicationService final : public grpc::Service {
 public:
  explicit ReplicationService(ServerContext& context) : context_(context) {
    const auto handle = [](ReplicationService* self, grpc::ServerContext* rpc, Stream* stream) {
      return ToGrpc(self->Follow(*rpc, *stream));
    };
    AddMethod(new grpc::internal::RpcServiceMethod(
        replication::kFollowMethod, grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::BidiStreamingHandler<ReplicationService, v1::FollowRequest,
                                                 grpc::ByteBuffer>(handle, this)));
  }

 private:
  using Stream = grpc::ServerReaderWriter<grpc::ByteBuffer, v1::FollowRequest>;

  absl::Status Follow(grpc::ServerContext& rpc, Stream& stream) {
    const Credential credential = CredentialOf(context_.tokens, rpc);
    const auto check = [&](Right right) {
      return context_.tokens.Check(credential, right, kEverySession);
    };
    HASHERY_RETURN_IF_ERROR(check(Right::kRead));
    HASHERY_ASSIGN_OR_RETURN(const Allowance::Share share, context_.admission.AdmitStream());
    Arrivals::Arrival arrival(context_.arrivals, rpc, Arrivals::Kind::kStream);
    v1::FollowRequest hello;
    if (!stream.Read(&hello)) return InvalidArgument("the call has no hello");
    v1::Standing& caller = *hello.mutable_standing();
    replication::Locate(AddressOfCaller(caller.self().address(), rpc), caller);
    const bool is_admin = check(Right::kAdmin).ok();
    const auto end = [&, connection = rpc.peer()](const absl::Status& reason) {
      EndAtOnce(rpc, reason);
      context_.admission.DropIfNotReading(connection);
    };
    return context_.group->Serve(
        hello, {.read = [&](v1::FollowRequest& message) { return stream.Read(&message); },
                .write = [&](const grpc::ByteBuffer& buffer) { return stream.Write(buffer); },
                .end = end,
                .check_right = [&] { return check(is_admin ? Right::kAdmin : Right::kRead); },
                .is_admin = is_admin});
  }

  ServerContext& context_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewReplicationService(ServerContext& context) {
  return std::make_unique<ReplicationService>(context);
}

}  // namespace hashery
