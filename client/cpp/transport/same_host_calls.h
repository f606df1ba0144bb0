#pragma once

#include <cstdint>
#include <memory>

#include "client/cpp/calls/messages.h"
#include "client/cpp/calls/workers.h"
#include "client/cpp/transport/same_host_link.h"

// Calls on the same-host channel, with their large tensors in staging buffers.

namespace hashery::internal {

// `max_reply_bytes` is the server's limit, and `workers` help with large copies.
absl::StatusOr<Answer> CallOnLine(SameHostLine& line, Request& request, int64_t max_reply_bytes,
                                  Workers& workers, const Deadline& deadline);

// Asks for the first page. If that was sent, the scan takes over the line, and otherwise this gives
// the reason.
absl::StatusOr<std::unique_ptr<Download<Answer>>> ScanOnLine(std::unique_ptr<SameHostLine>& line,
                                                             const ScanRequest& request,
                                                             const Deadline& deadline);

}  // namespace hashery::internal
