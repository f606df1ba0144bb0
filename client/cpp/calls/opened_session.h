#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "client/cpp/connect_options.h"
#include "client/cpp/retry/receipts.h"
#include "client/cpp/session_options.h"
#include "engine/core/session_info.h"

namespace hashery::internal {

// What the copies of a handle share: its session's description as of opening, and what its calls
// expect of each server. Thread-safe.
class OpenedSession {
 public:
  // `shards` has each server's own description, so only one for a session that is whole.
  OpenedSession(const std::vector<SessionInfo>& shards, OnDataLoss on_data_loss,
                const OpenOptions& options = {});

  const SessionInfo& description() const { return whole_; }
  const std::string& name() const { return whole_.name; }
  const TableSpec& table() const { return whole_.table; }
  const GridSpec& grid() const { return whole_.grid; }
  bool is_pinned() const { return is_pinned_; }

  // It leaves out the table's id.
  const Expectation& expectation(int shard = 0) const { return expectations_[shard]; }
  // Of the sharded table that last had the name on every server.
  uint64_t table_id() const { return table_id_; }
  void Follow(uint64_t table_id) const { table_id_ = table_id; }

 private:
  const SessionInfo whole_;
  const bool is_pinned_;
  std::vector<Expectation> expectations_;
  mutable std::atomic<uint64_t> table_id_;
};

// `handle` may be null.
inline Expectation ExpectationOf(const OpenedSession* handle, int shard = 0) {
  return handle != nullptr ? handle->expectation(shard) : Expectation();
}

}  // namespace hashery::internal
