#pragma once

#include <string>

#include "bench/requests/daemon.h"

// The ceiling for gRPC: a method that answers with as many bytes as its caller asks for, taken from
// the request. Neither side parses or copies them.

namespace hashery::bench {

enum class EchoKind : uint8_t {
  // On hasheryd's own event loop, with a caller that waits as the client does.
  kEventLoop,
  // With gRPC's callback API and a caller that sleeps, as most servers are written.
  kCallback
};

// Serves on loopback and at "socket", as hasheryd says it does, until the process is killed.
absl::Status ServeEcho(EchoKind kind);

// A process that serves the echo.
class Echo {
 public:
  static absl::StatusOr<Echo> Start(const Run& run, EchoKind kind);

  const char* name() const { return kind_ == EchoKind::kEventLoop ? "echo" : "callback_echo"; }
  NewCaller Caller(Route route, size_t request_bytes, size_t reply_bytes) const;
  // Moves what a find of 8-byte keys with 8-byte values does.
  NewCaller Finder(Route route, int64_t keys) const {
    return Caller(route, keys * sizeof(uint64_t), 2 * keys * sizeof(uint64_t));
  }

 private:
  Echo(EchoKind kind, Daemon daemon) : kind_(kind), daemon_(std::move(daemon)) {}

  EchoKind kind_;
  Daemon daemon_;
};

}  // namespace hashery::bench
