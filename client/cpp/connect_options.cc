#include "client/cpp/connect_options.h"

#include <cstdlib>

#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {

std::string DefaultServerAddress() {
  const char* address = std::getenv("HASHERY_SERVER");
  return address != nullptr && *address != 0 ? address : std::string(kDefaultServerAddress);
}

absl::string_view Name(TransportKind transport) {
  if (transport == TransportKind::kAuto) return "auto";
  return transport == TransportKind::kGrpc ? "grpc" : "same_host";
}

absl::StatusOr<TransportKind> ParseTransportKind(absl::string_view name) {
  for (const auto kind : {TransportKind::kAuto, TransportKind::kGrpc, TransportKind::kSameHost}) {
    if (Name(kind) == name) return kind;
  }
  return InvalidArgument("got ", Quoted(name), ", expected auto, grpc or same_host");
}

}  // namespace hashery
