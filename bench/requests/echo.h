#pragma once

#include <string>

#include "bench/requests/traffic.h"

// The ceiling for gRPC: a method that answers with its request's bytes twice over, which is what a
// find of 8-byte keys with 8-byte values moves. Neither side parses or copies them.

namespace hashery::bench {

// Serves on loopback and at "socket", as hasheryd says it does, until the process is killed.
absl::Status ServeEcho();

NewCaller EchoCaller(const std::string& address, int64_t keys);

}  // namespace hashery::bench
