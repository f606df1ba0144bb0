#pragma once

#include <memory>
#include <string>
#include <thread>

#include "server/same_host/staging_buffers.h"
#include "server/server_context.h"
#include "tests/fuzz/request_steps.h"

// The server's own code for each transport, with no listener and no network. All require that a
// message gets one answer, and that it is well-formed.

namespace hashery::fuzz {

// Gives the reply, or all the pages of a scan.
absl::StatusOr<std::string> CallByGrpc(ServerContext& context, const Step& step);

// Gives the bytes of a backup, or else nothing. A restore sends `backup` after the step's message,
// or only its start if the step is padded.
absl::StatusOr<std::string> CallStorage(ServerContext& context, const Step& step,
                                        const std::string& backup);

// A socket of the same-host channel after its hello. It has one staging buffer to begin with.
class SameHostCaller {
 public:
  SameHostCaller(ServerContext& context, Sender sender);
  ~SameHostCaller();

  // Goes on to the last page of a scan. Buffers are numbered from 1, whatever the server calls
  // them.
  absl::Status Call(const Step& step);
  // The server closes it after a malformed message.
  bool is_open_for(Sender sender) const { return sender == sender_ && !may_be_closed_; }

 private:
  void RenumberBuffers(v1::SameHostRequest& request) const;
  v1::SameHostReply Exchange(const std::string& message) const;

  const Sender sender_;
  const std::shared_ptr<StagingBuffers> buffers_;
  uint64_t first_buffer_ = 0;
  FileDescriptor socket_;
  std::thread server_;
  bool may_be_closed_ = false;
};

}  // namespace hashery::fuzz
