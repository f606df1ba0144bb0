#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace hashery {

// proto/hashery/v1/durability.proto describes these, and the numbers are its own.
enum class Durability : uint8_t { kSync = 1, kAsync, kSnapshot, kNone, kReplicated };

// The words that users type, such as "sync".
absl::string_view Name(Durability durability);
absl::StatusOr<Durability> ParseDurability(absl::string_view name);

constexpr bool HasLog(Durability durability) {
  return durability != Durability::kSnapshot && durability != Durability::kNone;
}

struct RequestId {
  uint64_t client = 0;  // 0 for a request without an id.
  uint64_t sequence = 0;
  uint64_t oldest_pending = 0;
  bool in_order = false;

  bool is_set() const { return client != 0; }
  absl::Status Validate() const;
};

}  // namespace hashery
