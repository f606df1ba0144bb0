#pragma once

#include "client/cpp/transport/connection.h"

namespace hashery::internal {

// What decides how many parts a call goes in. The bytes are those of its tensors.
struct CallSize {
  int64_t elements;  // Or bags, if it has any.
  int64_t request_bytes;
  int64_t reply_bytes;
  int64_t capacity;  // How many bytes of tensors fit in one message.
  int connections;   // How many the call may use at once.
};

// Several parts of this size are in flight at once, and their results fit the window in which the
// server knows a repeat.
inline constexpr int64_t kLargestPartBytes = int64_t{16} << 20;

// These two follow the rules in tests/golden/client-rules.txt, as the Python client does.
int64_t PartCount(const CallSize& size, int64_t spread_part_bytes = kLargestPartBytes);
inline int64_t PartStart(int64_t elements, int64_t parts, int64_t part) {
  return elements * part / parts;
}

// Whether the request and its reply are sure to be within the server's size limit.
bool FitsInOneMessage(const Connection& connection, const Request& request);

// Refuses a request that is known to be over that limit and cannot go in parts, so that its bytes
// are never copied.
absl::Status CheckSize(const Connection& connection, const Request& request);

// Runs a call on one server: whole, or in parts whose answers it joins. A read is split if it is
// over the size limit or gains from several connections. A write is split only if it is over the
// limit and has allow_split.
absl::StatusOr<Answer> Execute(const Connection& connection, Request& request);

// Adds to an error the number that ElementsApplied gives.
absl::Status WithElementsApplied(absl::Status failure, int64_t count);

}  // namespace hashery::internal
