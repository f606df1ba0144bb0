#pragma once

#include <atomic>
#include <cstdint>
#include <forward_list>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "client/cpp/connect_options.h"
#include "client/cpp/retry/receipts.h"
#include "client/cpp/session_options.h"
#include "client/cpp/transport/process.h"
#include "engine/core/session_info.h"

namespace hashery::internal {

// What the copies of a handle share: its session's description, and what its calls
// expect of each server. Thread-safe.
class OpenedSession {
 public:
  // `shards` has each server's own description, so only one for a session that is whole.
  OpenedSession(const std::vector<SessionInfo>& shards, OnDataLoss on_data_loss,
                const OpenOptions& options = {});

  // These stay valid, and unchanged, after Redescribe.
  const SessionInfo& description() const { return current_.load()->whole; }
  const std::string& name() const { return description().name; }
  const TableSpec& table() const { return description().table; }
  // The table without optimizer state and steps.
  const TableSpec& definition() const { return current_.load()->definition; }
  const GridSpec& grid() const { return description().grid; }
  // After a call that has changed the session's definition.
  void Redescribe(SessionInfo whole) const;
  // Does so if the table's columns have changed, and returns whether any but optimizer state have.
  bool LearnColumns(const std::vector<SessionInfo>& shards) const;
  bool is_pinned() const { return is_pinned_; }

  // The expectation leaves out the table's id.
  const Expectation& expectation(int shard = 0) const { return expectations_[shard]; }
  // Of the sharded table that last had the name on every server.
  uint64_t table_id() const { return table_id_; }
  void Follow(uint64_t table_id) const { table_id_ = table_id; }

 private:
  struct Description {
    explicit Description(SessionInfo session);

    SessionInfo whole;
    TableSpec definition;
  };

  // Callers may hold a reference to any description, so none is ever dropped.
  mutable std::forward_list<Description> descriptions_ ABSL_GUARDED_BY(ForkMutex());
  mutable std::atomic<const Description*> current_;
  const bool is_pinned_;
  std::vector<Expectation> expectations_;
  mutable std::atomic<uint64_t> table_id_;
};

// Whether a refusal may be due to a column that another handle has added or dropped.
inline bool IsAboutColumn(const absl::Status& refusal) {
  return absl::IsInvalidArgument(refusal) && absl::StrContains(refusal.message(), "column \"");
}

// `handle` may be null.
inline Expectation ExpectationOf(const OpenedSession* handle, int shard = 0) {
  return handle != nullptr ? handle->expectation(shard) : Expectation();
}

}  // namespace hashery::internal
