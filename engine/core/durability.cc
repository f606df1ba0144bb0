#include "engine/core/durability.h"

#include <array>

#include "engine/core/internal/names.h"

namespace hashery {
namespace {

constexpr std::array<absl::string_view, 5> kNames = {"sync", "async", "snapshot", "none",
                                                     "replicated"};

}  // namespace

absl::string_view Name(Durability durability) {
  return kNames.at(static_cast<int>(durability) - 1);
}

absl::StatusOr<Durability> ParseDurability(absl::string_view name) {
  return ParseWord<Durability>("durability", kNames, name);
}

absl::Status RequestId::Validate() const {
  if ((client == 0) != (sequence == 0)) {
    return InvalidArgument("request_id: got client ", client, " and sequence ", sequence,
                           ", expected both above 0");
  }
  if (oldest_pending <= sequence) return absl::OkStatus();
  return InvalidArgument("request_id: got oldest_pending ", oldest_pending,
                         ", expected at most the sequence, ", sequence);
}

}  // namespace hashery
