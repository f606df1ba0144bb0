#include "server/replication/peer_call.h"

#include <utility>

#include "client/cpp/transport/address.h"
#include "client/cpp/transport/grpc_channels.h"
#include "client/cpp/transport/grpc_stream.h"
#include "client/cpp/transport/local_token.h"
#include "grpcpp/channel.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "server/replication/wire.h"

namespace hashery::replication {
namespace {

// The address may be one that another server passed on.
absl::StatusOr<internal::Credentials> CredentialsToDial(const std::string& address,
                                                        const ConnectOptions& dial) {
  HASHERY_RETURN_IF_ERROR(internal::ParseAddresses(address).status());
  return internal::LoadCredentials({address}, dial);
}

}  // namespace

PeerCall::PeerCall(std::string address, const ConnectOptions& dial,
                   std::optional<std::chrono::milliseconds> timeout)
    : address_(std::move(address)), credentials_(CredentialsToDial(address_, dial)) {
  if (timeout) context_.set_deadline(std::chrono::system_clock::now() + *timeout);
}

PeerCall::~PeerCall() {
  if (stream_ == nullptr) return;
  Cancel();
  Finish().IgnoreError();
}

absl::StatusOr<v1::Standing> PeerCall::Greet(const v1::FollowRequest& hello) {
  HASHERY_RETURN_IF_ERROR(credentials_.status());
  const std::shared_ptr<const internal::LocalToken> local = internal::LocalToken::Find(address_);
  internal::AddToken(local ? local->text() : credentials_->token, context_);
  channel_ =
      internal::OpenChannel(local ? local->address() : address_, address_, credentials_->tls);
  using Method = grpc::internal::RpcMethod;
  stream_.reset(
      grpc::internal::ClientReaderWriterFactory<v1::FollowRequest, grpc::ByteBuffer>::Create(
          channel_.get(), Method(kFollowMethod, Method::BIDI_STREAMING), &context_));
  // A refusal may come before the hello is out, and the read then tells of it.
  Write(hello);
  grpc::ByteBuffer buffer;
  if (!Read(buffer)) {
    const absl::Status failure = Finish();
    const absl::Status mismatch = internal::TlsMismatch(address_, *credentials_, failure);
    return mismatch.ok() ? failure : mismatch;
  }
  v1::FollowResponse reply;
  if (!grpc::SerializationTraits<v1::FollowResponse>::Deserialize(&buffer, &reply).ok()) {
    return absl::UnavailableError("its answer is not that of a Hashery server");
  }
  return reply.standing();
}

absl::Status PeerCall::Finish() {
  for (grpc::ByteBuffer unread; Read(unread);) {
  }
  absl::Status status = internal::FromGrpc(std::exchange(stream_, nullptr)->Finish());
  return status.ok() ? absl::UnavailableError("it ended the call") : status;
}

}  // namespace hashery::replication
