#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/cpp/calls/opened_session.h"
#include "client/cpp/transport/connection.h"
#include "engine/core/internal/mutex.h"
#include "engine/core/session_info.h"

namespace hashery::internal {

inline absl::Status ErrorOf(const absl::Status& status) { return status; }
template <typename Value>
absl::Status ErrorOf(const absl::StatusOr<Value>& result) {
  return result.status();
}

// What a Client is connected to: one server, or one for each shard, in order. Thread-safe.
class Servers {
 public:
  using Connections = std::vector<std::shared_ptr<const Connection>>;

  // Succeeds once a server has answered, if none has refused the caller.
  static absl::StatusOr<std::shared_ptr<const Servers>> Open(absl::string_view list,
                                                             const ConnectOptions& options);
  explicit Servers(Connections connections) : connections_(std::move(connections)) {}
  // Shares all else with these.
  std::shared_ptr<const Servers> WithTimeout(Timeout timeout) const;

  int count() const { return static_cast<int>(connections_.size()); }
  bool is_sharded() const { return count() > 1; }
  const Connections& connections() const { return connections_; }
  const Connection& at(int shard) const { return *connections_[shard]; }
  // Whether both come from one Connect.
  bool AreThoseOf(const Servers& other) const {
    return count() == other.count() && at(0).IsCopyOf(other.at(0));
  }
  // Each server in turn, for work that any can do.
  int TakeTurn() const { return is_sharded() ? static_cast<int>(shared_->turns++ % count()) : 0; }

  // For the pieces of one call. Whole calls that give a Future run on other threads.
  Workers& workers() const { return *shared_->workers; }
  // Calls `ask` for each number below `calls`, all at the same time.
  template <typename Ask>
  auto AtOnce(size_t calls, const Ask& ask) const {
    std::vector<std::invoke_result_t<const Ask&, int>> results(calls);
    workers().ForEach(std::ssize(results), count(),
                      [&](int64_t number) { results[number] = ask(static_cast<int>(number)); });
    return results;
  }
  // The same for each shard. An error names its shard.
  template <typename Ask>
  auto AskEach(const Ask& ask) const {
    return AtOnce(count(), [&](int shard) { return Blame(shard, ask(shard)); });
  }

  // Such as "shard 1 of 3 (host:port)".
  std::string NameOf(int shard) const;
  // Puts that in front of an error, if there are shards.
  template <typename Result>
  Result Blame(int shard, Result result) const {
    if (result.ok() || !is_sharded()) return result;
    return Named(shard, ErrorOf(result));
  }

  // Makes what a new handle holds, of each server's description. Unless it is pinned, it also
  // serves the calls that take a name in place of a handle, until the next of that name.
  std::shared_ptr<const OpenedSession> Remember(const std::vector<SessionInfo>& shards,
                                                const OpenOptions& options = {}) const;
  std::shared_ptr<const OpenedSession> Recall(const std::string& name) const;
  // Identifies the last mixture of shards that a call waited for in vain, so that no other does.
  std::atomic<uint64_t>& lasting_mixture() const { return shared_->lasting_mixture; }

 private:
  struct KnownSessions {
    Mutex mutex;
    std::map<std::string, std::shared_ptr<const OpenedSession>> by_name ABSL_GUARDED_BY(mutex);
  };
  struct Shared {
    const PerProcess<Workers> workers;
    const PerProcess<KnownSessions> sessions;
    std::atomic<uint64_t> turns = 0;
    std::atomic<uint64_t> lasting_mixture = 0;
  };

  absl::Status Named(int shard, const absl::Status& failure) const;

  Connections connections_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

using SharedServers = std::shared_ptr<const Servers>;
// Null for a call that comes through no handle.
using SharedSession = std::shared_ptr<const OpenedSession>;

// All the values, or the error that matters most.
template <typename Value>
absl::StatusOr<std::vector<Value>> AllOf(std::vector<absl::StatusOr<Value>> results) {
  absl::Status failure;
  for (const absl::StatusOr<Value>& result : results) KeepGravest(result.status(), failure);
  HASHERY_RETURN_IF_ERROR(failure);
  std::vector<Value> values;
  values.reserve(results.size());
  for (absl::StatusOr<Value>& result : results) values.push_back(*std::move(result));
  return values;
}

}  // namespace hashery::internal
