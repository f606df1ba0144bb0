#include "server/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <set>
#include <system_error>
#include <utility>

#include "engine/core/internal/host_process.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

void SetOption(const FileDescriptor& socket, int level, int name, int value) {
  setsockopt(socket.number(), level, name, &value, sizeof(value));
}

// Adds a listening socket and returns 0, or returns an errno.
int AddSocket(const sockaddr* address, socklen_t length, std::vector<FileDescriptor>& sockets) {
  FileDescriptor listening(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!listening.is_open()) return errno;
  KeepFromChildren(listening.number());
  if (address->sa_family == AF_INET6) SetOption(listening, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (address->sa_family != AF_UNIX) SetOption(listening, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(listening.number(), address, length) != 0 ||
      listen(listening.number(), INT32_MAX) != 0) {
    return errno;
  }
  sockets.push_back(std::move(listening));
  return 0;
}

int PortOf(const FileDescriptor& socket) {
  sockaddr_in6 address{};  // IPv4's has its port at the same place.
  socklen_t length = sizeof(address);
  getsockname(socket.number(), reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin6_port);
}

uint64_t InodeAt(const std::string& path) {
  struct stat file{};
  return stat(path.c_str(), &file) == 0 ? file.st_ino : 0;
}

// The host's numeric addresses, or none if it is unknown.
std::set<std::string> AddressesOf(const std::string& host) {
  // Not every machine's list of hosts gives both.
  if (host == "localhost") return {"127.0.0.1", "::1"};
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return {};
  std::set<std::string> all;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    all.insert(text.data());
  }
  freeaddrinfo(found);
  return all;
}

int AddSocket(const std::string& numeric_host, int port, std::vector<FileDescriptor>& sockets) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(numeric_host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return EADDRNOTAVAIL;
  }
  const int error = AddSocket(found->ai_addr, found->ai_addrlen, sockets);
  freeaddrinfo(found);
  return error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const ListenAddress& address) {
  std::unique_ptr<Listener> listener(new Listener(address));
  const int error = address.is_socket() ? listener->BindPath() : listener->BindHost();
  if (error == 0) return listener;
  std::string cause =
      "the address cannot be bound here (" + std::generic_category().message(error) + ")";
  if (error == EADDRINUSE) cause = "the address is in use";
  if (error == ENOTSOCK) cause = "a file that is not a socket is there";
  return absl::FailedPreconditionError(
      absl::StrCat("cannot listen on ", Quoted(address.ToString()), ": ", cause));
}

int Listener::BindPath() {
  const std::string& path = address_.socket_path();
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const auto* const name = reinterpret_cast<const sockaddr*>(&address);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  // Only a socket file that nothing listens at may be replaced.
  if (struct stat file{}; stat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) return ENOTSOCK;
    const FileDescriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (connect(probe.number(), name, length) == 0) return EADDRINUSE;
  }
  unlink(path.c_str());
  const int error = AddSocket(name, length, sockets_);
  if (error != 0) return error;
  inode_of_path_ = InodeAt(path);
  // Whatever the umask, the group may use the file and others may not.
  if (inode_of_path_ != 0) chmod(path.c_str(), S_IRWXU | S_IRWXG);
  return 0;
}

int Listener::BindHost() {
  const std::string host = address_.bare_host();
  // Either wildcard takes both kinds of address, on a machine that has both.
  const bool is_wildcard = host == "0.0.0.0" || host == "::";
  const std::set<std::string> hosts = AddressesOf(host);
  int error = EADDRNOTAVAIL;
  for (const std::string& each : is_wildcard ? std::vector<std::string>{"::", "0.0.0.0"}
                                             : std::vector(hosts.begin(), hosts.end())) {
    error = AddSocket(each, address_.port(), sockets_);
    if (error == EADDRINUSE) return error;
    if (error != 0) continue;
    address_ = address_.WithPort(PortOf(sockets_.back()));
    if (is_wildcard) break;
  }
  return sockets_.empty() ? error : 0;
}

void Listener::Start(const Serve& serve) {
  for (const FileDescriptor& listening : sockets_) {
    threads_.emplace_back([this, &listening, serve] { Accept(listening, serve); });
  }
}

void Listener::Accept(const FileDescriptor& listening, const Serve& serve) const {
  while (!stopping_) {
    FileDescriptor socket(
        accept4(listening.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket.is_open()) {
      // A failure, such as having no descriptor left, may pass.
      if (!stopping_) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    KeepFromChildren(socket.number());
    if (!address_.is_socket()) {
      SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
      SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kSilenceMilliseconds);
    }
    serve(std::move(socket));
  }
}

void Listener::Stop() {
  if (stopping_.exchange(true)) return;
  if (HasItsFile()) unlink(address_.socket_path().c_str());
  for (const FileDescriptor& listening : sockets_) shutdown(listening.number(), SHUT_RDWR);
  for (std::thread& thread : threads_) thread.join();
}

bool Listener::HasItsFile() const {
  return inode_of_path_ != 0 && InodeAt(address_.socket_path()) == inode_of_path_;
}

bool Listener::is_dead() const {
  const auto listens = [](const FileDescriptor& socket) {
    int answer = 0;
    socklen_t length = sizeof(answer);
    getsockopt(socket.number(), SOL_SOCKET, SO_ACCEPTCONN, &answer, &length);
    return answer != 0;
  };
  const bool is_reachable =
      std::ranges::all_of(sockets_, listens) && (!address_.is_socket() || HasItsFile());
  return !is_reachable && !stopping_;
}

}  // namespace hashery
