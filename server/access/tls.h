#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace hashery {

// In PEM. With `client_authorities`, a client needs a certificate from one of them.
struct TlsFiles {
  // Takes paths, and checks the contents, of which gRPC would only say that it cannot listen.
  static absl::StatusOr<TlsFiles> Read(const std::string& certificates, const std::string& key,
                                       const std::string& client_authorities);

  std::string certificates;
  std::string key;
  std::string client_authorities;
};

}  // namespace hashery
