#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery {

namespace internal {
class InProcessLink;
}  // namespace internal

inline constexpr absl::string_view kDefaultServerAddress = "127.0.0.1:7411";

// HASHERY_SERVER, or else kDefaultServerAddress.
std::string DefaultServerAddress();

// kAuto takes the same-host channel if this process can reach it, and gRPC otherwise. kInProcess
// is not asked for: it is what kAuto gives a client from InProcessServer::Connect.
enum class TransportKind : uint8_t { kAuto, kGrpc, kSameHost, kInProcess };

// The words that users type: "auto", "grpc" and "same_host". The last kind is "in_process".
absl::string_view Name(TransportKind transport);
absl::StatusOr<TransportKind> ParseTransportKind(absl::string_view name);

// What a handle does once a restart of the server has taken back writes that it made or read.
enum class OnDataLoss : uint8_t {
  kFail,    // Its next call gives kDataLoss, and is not applied.
  kIgnore,  // For a cache.
};

// For a TCP address. A Unix socket is always plain. The files are in PEM format.
//
// If nothing is set here, the first four come from HASHERY_TLS (1 or 0), HASHERY_TLS_CA,
// HASHERY_TLS_CLIENT_CERT and HASHERY_TLS_CLIENT_KEY.
struct TlsOptions {
  // Left out, TLS is on if anything below is set.
  std::optional<bool> enabled;
  // Who may sign the server's certificate. Left out, the system's roots.
  std::string ca_file;
  // For a server that asks for them.
  std::string cert_file;
  std::string key_file;
  // The name that the server's certificate must have. Left out, the address's host.
  std::string server_name;
};

struct ConnectOptions {
  // How long Connect waits for a host that neither answers nor refuses.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  // How long each later call may take, its retries included. A write that times out may still have
  // happened.
  std::optional<std::chrono::milliseconds> timeout;
  // How long a call is sent again while the server is unavailable, as through a restart. A write
  // that is sent again applies once. Zero turns retries off.
  std::chrono::milliseconds retry_time = std::chrono::seconds(30);
  TransportKind transport = TransportKind::kAuto;
  // How many gRPC connections a large read is spread over, from 1 to 64.
  int channels = 4;
  // The most memory that is kept for later calls, in each of the three pools: private, shared with
  // the server, and on the GPU.
  int64_t max_idle_bytes = int64_t{1} << 30;
  // For a server that has --tokens. Left out, HASHERY_TOKEN; an empty string is none. The local
  // token of this user's own server goes in its place.
  std::optional<std::string> token;
  TlsOptions tls;
  // Lets a token go without TLS to an address that is not loopback, where others may read it.
  bool insecure = false;
  OnDataLoss on_data_loss = OnDataLoss::kFail;
  // The server's followers, with commas between them. Reads go on at one of them while the primary
  // is down, and writes find the one that is promoted. For shards, a list for each, with semicolons
  // between the lists. Left out, HASHERY_REPLICAS if the address is HASHERY_SERVER's.
  std::optional<std::string> replicas;
  // InProcessServer::Connect sets this.
  std::shared_ptr<internal::InProcessLink> in_process;
};

}  // namespace hashery
