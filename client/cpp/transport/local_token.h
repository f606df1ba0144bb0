#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/core/internal/file_descriptor.h"

namespace hashery::internal {

// The token that one run of a server on this machine left for its own user. See
// proto/local_token_terms.h. Thread-safe.
class LocalToken {
 public:
  // Null unless a running server at that address has one that this user can read.
  static std::shared_ptr<const LocalToken> Find(absl::string_view address);

  const std::string& text() const { return text_; }
  // The only address that it may go to. A host's name may also lead to others.
  const std::string& address() const { return address_; }
  // Whether what listens at that address is still the server that made it.
  bool IsLive() const;

 private:
  static std::shared_ptr<const LocalToken> Read(const std::string& path, std::string address);

  std::string text_;
  std::string address_;
  FileDescriptor file_;
  uid_t owner_ = 0;
};

}  // namespace hashery::internal
