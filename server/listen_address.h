#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery {

// "HOST:PORT", "[IPV6]:PORT" or "unix:PATH".
class ListenAddress {
 public:
  static absl::StatusOr<ListenAddress> Parse(absl::string_view text);
  // A Unix socket in Linux's abstract namespace, which has no file. Its path starts with a NUL.
  static ListenAddress Abstract(absl::string_view name);

  bool is_socket() const { return !socket_path_.empty(); }
  const std::string& socket_path() const { return socket_path_; }
  // Without an IPv6 address's brackets.
  std::string bare_host() const;
  int port() const { return port_; }

  // Whether only this machine can reach it.
  bool is_local() const;

  std::string ToString() const;
  // The same address with the port that was really bound.
  ListenAddress WithPort(int port) const;
  // With 127.0.0.1 in place of localhost. A server is content to bind either address of that name.
  ListenAddress WithNumericHost() const;

 private:
  std::string socket_path_;
  std::string host_;
  int port_ = 0;
};

}  // namespace hashery
