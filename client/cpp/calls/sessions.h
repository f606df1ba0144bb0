#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/transport/connection.h"
#include "engine/core/internal/names.h"

// The calls on one server's sessions, of every kind.

namespace hashery::internal {

// Names are checked on this side too, since Protocol Buffers cannot carry text that is not UTF-8.
inline absl::Status ValidateSessionName(absl::string_view name) {
  return ValidateName("session name", name);
}

template <typename Message>
absl::Status SetName(absl::string_view name, Message* message) {
  HASHERY_RETURN_IF_ERROR(ValidateSessionName(name));
  message->set_name(std::string(name));
  return absl::OkStatus();
}

// Adds to the required options those that the spec sets to other than their defaults.
CreateOptions RequiringWhatIsSet(const TableSpec& spec, CreateOptions options);
CreateOptions RequiringWhatIsSet(const GridSpec& spec, CreateOptions options);
CreateOptions RequiringWhatIsSet(const OccupancySpec& spec, CreateOptions options);

absl::StatusOr<SessionInfo> CreateSession(
    const Connection& connection, absl::string_view name,
    const std::variant<TableSpec, GridSpec, OccupancySpec>& spec, const CreateOptions& options);
absl::StatusOr<SessionInfo> GetSession(const Connection& connection, absl::string_view name,
                                       const Expectation& expectation = {});
// Only a session that is in service and of this kind.
absl::StatusOr<SessionInfo> OpenSession(const Connection& connection, absl::string_view name,
                                        SessionKind kind, const Expectation& expectation = {});
absl::StatusOr<std::vector<SessionInfo>> ListSessions(const Connection& connection);
absl::Status DeleteSession(const Connection& connection, absl::string_view name,
                           const Expectation& expectation = {});
// With `replaced_id`, it replaces only that session.
absl::Status RenameSession(const Connection& connection, absl::string_view name,
                           absl::string_view new_name, const RenameOptions& options,
                           const Expectation& expectation,
                           std::optional<uint64_t> replaced_id = std::nullopt);
// For a snapshot or a backup, which is sent again after a crash: `handles`, and also all that the
// session holds now, so that the second attempt cannot pass off an earlier state as saved.
absl::StatusOr<Expectation> ExpectPresentState(const Connection& connection, absl::string_view name,
                                               Expectation handles);
absl::StatusOr<SessionInfo> SnapshotSession(const Connection& connection, absl::string_view name,
                                            const Expectation& handles);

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
  using Stream = ReplyStream<google::protobuf::Message>;

  Hold(SessionInfo session, std::shared_ptr<Stream> stream)
      : session_(std::move(session)), stream_(std::move(stream)) {}

  SessionInfo session_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace hashery::internal
