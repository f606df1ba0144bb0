#pragma once

#include <string>
#include <vector>

#include "engine/batching/requests.h"
#include "engine/session/recorder.h"

namespace hashery {

// Adds up over the finds of one call.
struct ReplySize {
  int64_t bytes = 0;
  int64_t tensors = 0;
};

// Everything about an insert, find or erase but its data, and what follows from that for a batch of
// `count` elements.
struct TableOperation {
  using Verb = TableRequest::Verb;

  // The order of the staged arrays.
  static constexpr size_t kKeys = 0;
  static constexpr size_t kFirstWritten = 1;
  static constexpr size_t kRows = 0;
  static constexpr size_t kChanged = 1;
  static constexpr size_t kFirstReturned = 2;

  std::string name;
  Verb verb;
  OnConflict on_conflict;
  OnMissing on_missing;
  bool return_evicted;
  std::vector<int> written;
  std::vector<int> returned;
  Caller::Fetches fetches = Caller::Fetches::kNothing;

  bool operator==(const TableOperation&) const = default;

  // Columns are returned as they are after the whole batch, so later requests must not change them.
  bool CanMerge() const {
    return returned.empty() || written.empty() || on_conflict == OnConflict::kKeep;
  }

  std::vector<int64_t> OutputBytes(const TableSpec& spec, int64_t count) const;
  int64_t MostEvictedReturned(const TableSpec& spec, int64_t count) const;
  ReplySize LargestReply(const TableSpec& spec, int64_t count) const;

  // The arrays that an insert writes in rows that it does not add.
  ArraySet UpdatedArrays(const RowArrays& arrays) const;
  // For a batch of `requests` writes.
  WriteBounds Bounds(const Table& table, int64_t count, int64_t requests) const;
};

std::vector<int> AllColumns(const TableSpec& spec);

}  // namespace hashery
