#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/storage/history.h"

namespace hashery {

// Which session answered a request, and at which version. A caller sends it back with its next
// request, and so learns whether what it saw is still there.
struct Receipt {
  static absl::StatusOr<Receipt> Decode(absl::string_view bytes);
  // Empty if no session has filled it in.
  std::string Encode() const;

  uint64_t session_id = 0;
  SessionVersion version;
  // Role::origin, which for a lone server is its data directory's id.
  uint64_t origin = 0;
  // The serial under which the session had its name there.
  uint64_t serial = 0;
};

// proto/hashery/v1/durability.proto describes each field.
struct Expectation {
  static constexpr int kMostReceipts = 64;

  std::vector<Receipt> receipts;
  uint64_t session_id = 0;
  uint64_t table_id = 0;
};

// For a receipt whose version the session's history lacks. `now` is the session's own receipt, and
// `loaded` its history as it came from disk. Gives DATA_LOSS, unless the session took its
// name from the other on purpose.
absl::Status ExplainMissingVersion(const std::string& name, const Receipt& seen, const Receipt& now,
                                   const History& loaded, bool directory_never_had_it);

}  // namespace hashery
