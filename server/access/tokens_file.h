#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/access/permit.h"

namespace hashery {

// Lines of TOKEN read|write|admin PATTERN [memory=SIZE].
struct TokensFile {
  // An error gives the line's number and none of its words, since any of them may be a token.
  static absl::StatusOr<TokensFile> Parse(absl::string_view text);

  std::vector<std::shared_ptr<const Grants>> tokens;
  std::vector<MemoryQuota> quotas;
};

}  // namespace hashery
