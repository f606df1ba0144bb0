#pragma once

#include <grpcpp/server_builder.h>

#include <memory>
#include <optional>

#include "server/access/tls.h"
#include "server/listen_address.h"
#include "server/server_limits.h"

// Where the server departs from gRPC's defaults.

namespace hashery {

void SetTransportOptions(grpc::ServerBuilder& builder, const ServerLimits& limits);
void LeaveOutReflection(grpc::ServerBuilder& builder);
std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const ListenAddress& address,
                                                        const std::optional<TlsFiles>& tls);

}  // namespace hashery
