#pragma once

#include <cstdint>
#include <random>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

// What the server and the client share about the ids and versions of sessions.

namespace hashery {

// A random number that is never 0.
inline uint64_t RandomId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

// Damaged files give kDataLoss too, and a status has nothing else that crosses every transport. So
// these words are part of the protocol: see Expectation in durability.proto.
inline constexpr absl::string_view kLossOfWritesMark = "; this call was not applied";

// The error for a caller whose receipts show writes that the session has lost.
template <typename... Pieces>
absl::Status LossOfWrites(const Pieces&... pieces) {
  return absl::DataLossError(absl::StrCat(pieces..., kLossOfWritesMark));
}

inline bool IsLossOfWrites(const absl::Status& status) {
  return absl::IsDataLoss(status) && absl::StrContains(status.message(), kLossOfWritesMark);
}

}  // namespace hashery
