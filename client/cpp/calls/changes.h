#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/calls/servers.h"
#include "client/cpp/table_handle.h"

// The calls of ChangeService, on one server or on shards.

namespace hashery::internal {

// The pages of a delta, one shard after another, with global rows.
class DeltaPages {
 public:
  // Reads each shard's first page, which settles the delta's version. `request` asks for a page of
  // changes, and has all but the version and the cursor.
  static absl::StatusOr<std::shared_ptr<DeltaPages>> Start(SharedServers servers,
                                                           SharedSession session, Request request,
                                                           absl::string_view since);

  // False at the end. It passes over pages without keys.
  absl::StatusOr<bool> Next(Answer& page);
  std::string version() const;

 private:
  struct Part {
    std::string since;
    v1::ChangeProgress progress;
    std::optional<Answer> unread;
  };

  absl::Status ReadPage(int shard);

  SharedServers servers_;
  SharedSession session_;
  Request request_;
  std::vector<Part> parts_;  // One for each shard.
  int shard_ = 0;
};

// Sends the pages as one request to each shard. An empty `base_version` asks for no check.
absl::Status ApplyChanges(const Servers& servers, const OpenedSession& table,
                          std::span<const RowChanges> pages, const std::string& version,
                          const std::string& base_version);

}  // namespace hashery::internal
