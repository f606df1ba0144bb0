#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "engine/core/internal/mutex.h"
#include "engine/runtime/runtime.h"
#include "server/access/permit.h"

namespace hashery {

struct TokensFile;

// Says who may do what: by a file that it reads again when it changes, or by the server's local
// token, which allows everything. With neither, anyone may do anything. Any thread may call.
class Tokens {
 public:
  explicit Tokens(Runtime& runtime) : runtime_(runtime) {}

  // One of these at most, before any call arrives.
  absl::Status Follow(const std::string& path);
  void RequireLocalToken(std::string token) { local_token_ = std::move(token); }
  bool are_needed() const { return !path_.empty() || !local_token_.empty(); }

  // An empty token is none.
  Credential CredentialOf(absl::string_view token) const;
  absl::StatusOr<Permit> Authenticate(const Credential& credential);
  absl::Status Check(const Credential& credential, Right right, absl::string_view session);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Apply(const absl::StatusOr<std::string>& text);
  void ReloadIfDue();

  Runtime& runtime_;
  std::string local_token_;
  std::string path_;
  std::atomic<Clock::time_point> next_look_;

  Mutex reading_;
  TokenDigest last_read_ ABSL_GUARDED_BY(reading_){};

  Mutex mutex_;
  std::shared_ptr<const TokensFile> file_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery
