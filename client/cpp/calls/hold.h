#pragma once

#include <memory>
#include <string>
#include <utility>

#include "client/cpp/transport/connection.h"
#include "engine/core/session_info.h"

namespace hashery::internal {

// How often a call starts over because its session was replaced under it.
inline constexpr int kMostFreshStarts = 16;

// Keeps the session that has a name readable by its id, also once a rename has replaced it, until
// the last copy is destroyed.
class Hold {
 public:
  // Where the stream for it cannot be had, as in a forked child, this only describes the session.
  static absl::StatusOr<Hold> Take(const Connection& connection, absl::string_view name);

  const SessionInfo& session() const { return session_; }
  bool keeps_session() const { return stream_ != nullptr; }

 private:
  using Stream = ReplyStream<v1::Session>;

  Hold(SessionInfo session, std::shared_ptr<Stream> stream)
      : session_(std::move(session)), stream_(std::move(stream)) {}

  SessionInfo session_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace hashery::internal
