#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/client.h"

// Runs a server inside this program, with its storage and its listeners.
//
//   HASHERY_ASSIGN_OR_RETURN(const auto server, InProcessServer::Start({"--data-dir=model"}));
//   HASHERY_ASSIGN_OR_RETURN(const Client client, server.Connect());
//   ...                      // Other processes connect to server.address().
//   return server.Stop();

namespace hashery {

struct InProcessOptions {
  // Memory on the server's GPU for a result, which `stream` writes. Left out, cudaMallocAsync's.
  std::function<absl::StatusOr<std::shared_ptr<std::byte>>(int64_t bytes, CUstream_st* stream)>
      allocate;
  // The server's log goes to a copy of this descriptor, or for -1 nowhere.
  int log_descriptor = -1;
};

// Copies share the server. It stops at Stop, when the last copy, client and handle have gone, or
// when the program exits. Any thread may call.
class InProcessServer {
 public:
  // Takes hasheryd's flags, and no HASHERY_ variable in their place. It returns once it serves.
  static absl::StatusOr<InProcessServer> Start(const std::vector<std::string>& flags,
                                               InProcessOptions options = {});

  // The first that it listens at, with the real port.
  const std::string& address() const;
  // With TransportKind::kAuto, the client's calls are function calls with every right. They use
  // tensors in place, and on the GPU they are ordered on their stream as kernels are.
  absl::StatusOr<Client> Connect(ConnectOptions options = {}) const;
  // Lets the calls in progress finish, and fails if a session could not be saved.
  absl::Status Stop() const;

 private:
  class Link;

  explicit InProcessServer(std::shared_ptr<Link> link) : link_(std::move(link)) {}

  std::shared_ptr<Link> link_;
};

}  // namespace hashery
