#pragma once

#include "client/cpp/transport/connection.h"

namespace hashery::internal {

// Whether the request and its reply are sure to be within the server's size limit.
bool FitsInOneMessage(const Connection& connection, const Request& request);

// Refuses a request that is known to be over that limit and cannot go in parts, so that its bytes
// are never copied.
absl::Status CheckSize(const Connection& connection, Request& request);

// Runs a call for data: whole, or in parts whose answers it joins. A read is split if it is over
// the size limit or gains from several channels, and a write only if it is over it and allows that.
absl::StatusOr<Answer> Execute(const Connection& connection, Request& request);

// Adds to an error the number that ElementsApplied gives.
absl::Status WithElementsApplied(absl::Status failure, int64_t count);

}  // namespace hashery::internal
