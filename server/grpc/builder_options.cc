#include <grpcpp/security/server_credentials.h>

#include <algorithm>

#include "server/grpc/services.h"
#include "server/listener.h"

namespace hashery {
namespace {

constexpr int kHandshakeMilliseconds = 20'000;
constexpr int64_t kCallsBesideStreams = 64;
constexpr int kMostPendingCalls = 1 << 16;
constexpr int kShortestPingMilliseconds = 500;

// gRPC adds its reflection service to every builder, and that service asks for no token.
class WithoutReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins,
                  [](const auto& plugin) { return plugin->name() == "proto_server_reflection"; });
  }
};

}  // namespace

void LeaveOutReflection(grpc::ServerBuilder& builder) {
  builder.SetOption(std::make_unique<WithoutReflection>());
}

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const ListenAddress& address,
                                                        const std::optional<TlsFiles>& tls) {
  if (!tls || address.is_socket()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls->client_authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                      : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->client_authorities;
  options.pem_key_cert_pairs = {{tls->key, tls->certificates}};
  return grpc::SslServerCredentials(options);
}

void SetTransportOptions(grpc::ServerBuilder& builder, const ServerLimits& limits) {
  // The runtime limits replies, since it can refuse one before the request has changed anything.
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.max_message_size));
  // A client holds further calls back by itself, before the server would have to refuse them. Open
  // streams alone cannot take them all.
  const int64_t calls = std::max(limits.max_calls / 2 - kCallsBesideStreams, limits.max_streams);
  builder.AddChannelArgument(
      GRPC_ARG_MAX_CONCURRENT_STREAMS,
      static_cast<int>(std::min<int64_t>(calls, kMostPendingCalls) + kCallsBesideStreams));
  // By default a connection that never says anything keeps its descriptor for two minutes.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
  // A caller that has vanished or frozen would otherwise keep its streams and replies for hours.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kSilenceMilliseconds);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", kSilenceMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default a client or proxy that pings more often than every five minutes is cut off.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kShortestPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  // gRPC inflates a message before its size or its token is looked at.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // Later releases would cancel calls, at random, once a thousand have come in a burst.
  for (const char* limit :
       {"grpc.server.max_pending_requests", "grpc.server.max_pending_requests_hard_limit"}) {
    builder.AddChannelArgument(limit, kMostPendingCalls);
  }
}

}  // namespace hashery
