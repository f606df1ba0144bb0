#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/connect_options.h"

namespace hashery::internal {

// What a client shows to its servers and expects of them, from its options and the environment.
struct Credentials {
  // The files' text. Each may be empty.
  struct Tls {
    std::string roots;
    std::string certificate;
    std::string key;
    std::string server_name;
  };

  std::string token;       // Empty for none. A server's local token goes in its place.
  std::optional<Tls> tls;  // For those at TCP addresses.
};

// Reads each file once, and refuses to expose the token. Every error is kInvalidArgument.
absl::StatusOr<Credentials> LoadCredentials(const std::vector<std::string>& addresses,
                                            const ConnectOptions& options);

// The text of a small file, which may be a pipe. An error holds neither it nor the path.
absl::StatusOr<std::string> ReadSecretFile(const std::string& path);

// If the failure of a first connection looks like a disagreement about TLS, an error that says what
// to do about it. Otherwise OK.
absl::Status TlsMismatch(absl::string_view address, const Credentials& credentials,
                         const absl::Status& failure);

}  // namespace hashery::internal
