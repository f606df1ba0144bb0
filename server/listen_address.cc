#include "server/listen_address.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr size_t kLongestSocketPath = sizeof(sockaddr_un::sun_path) - 1;
constexpr int kHighestPort = 65535;

}  // namespace

absl::StatusOr<ListenAddress> ListenAddress::Parse(absl::string_view text) {
  ListenAddress address;
  if (absl::string_view path = text; absl::ConsumePrefix(&path, "unix:")) {
    // gRPC also writes an absolute path as unix:///PATH.
    if (absl::StartsWith(path, "///")) path.remove_prefix(2);
    if (path.empty() || path.size() > kLongestSocketPath) {
      return InvalidArgument("got ", Quoted(text), ", expected a socket path of 1 to ",
                             kLongestSocketPath, " bytes");
    }
    address.socket_path_ = std::string(path);
    return address;
  }
  const size_t colon = text.rfind(':');
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port_) || address.port_ < 0 ||
      address.port_ > kHighestPort) {
    return InvalidArgument("got ", Quoted(text), ", expected HOST:PORT or unix:PATH");
  }
  address.host_ = std::string(text.substr(0, colon));
  return address;
}

ListenAddress ListenAddress::Abstract(absl::string_view name) {
  ListenAddress address;
  address.socket_path_ = '\0' + std::string(name);
  return address;
}

std::string ListenAddress::bare_host() const {
  return std::string(absl::StripSuffix(absl::StripPrefix(host_, "["), "]"));
}

bool ListenAddress::is_local() const {
  constexpr uint32_t kLoopbackNetwork = 127;
  in_addr ipv4{};
  if (inet_pton(AF_INET, host_.c_str(), &ipv4) == 1) {
    return ntohl(ipv4.s_addr) >> 24 == kLoopbackNetwork;
  }
  return !socket_path_.empty() || host_ == "localhost" || host_ == "[::1]";
}

std::string ListenAddress::ToString() const {
  return socket_path_.empty() ? absl::StrCat(host_, ":", port_)
                              : absl::StrCat("unix:", socket_path_);
}

ListenAddress ListenAddress::WithPort(int port) const {
  ListenAddress bound = *this;
  bound.port_ = port;
  return bound;
}

ListenAddress ListenAddress::WithNumericHost() const {
  ListenAddress numeric = *this;
  if (host_ == "localhost") numeric.host_ = "127.0.0.1";
  return numeric;
}

}  // namespace hashery
