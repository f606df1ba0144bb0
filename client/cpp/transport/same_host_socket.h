#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/retry/retrier.h"
#include "client/cpp/transport/process.h"
#include "hashery/v1/same_host.pb.h"

namespace hashery::internal {

// One socket of the same-host channel, for one thread at a time. It is of no use after an error,
// which is kUnavailable for a lost socket.
class SameHostSocket {
 public:
  // `name` is a path, or "@" and a name in the abstract namespace.
  static absl::StatusOr<std::unique_ptr<SameHostSocket>> Connect(absl::string_view name);

  // After an error, the server has not had the whole request.
  absl::Status Send(const v1::SameHostRequest& request, const Deadline& deadline);
  // Also takes the descriptor that comes with the reply, if one does.
  absl::Status Receive(v1::SameHostReply& reply, Descriptor& descriptor, const Deadline& deadline,
                       int32_t most_bytes = INT32_MAX);

 private:
  absl::Status Await(int16_t event, const Deadline& deadline) const;
  // Reads what has come into `bytes_`, from `offset` on. Gives 0 if nothing has.
  absl::StatusOr<size_t> ReadSome(size_t offset, Descriptor& descriptor);
  absl::StatusOr<size_t> SpinForReply(Descriptor& descriptor);

  Descriptor socket_;
  std::vector<uint8_t> bytes_;  // Holds the message that is being sent or received.
  bool was_last_call_brief_ = false;
};

}  // namespace hashery::internal
