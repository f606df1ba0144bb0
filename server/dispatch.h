#pragma once

#include <functional>
#include <memory>

#include "hashery/v1/pipeline.pb.h"
#include "server/server_context.h"
#include "server/tensors.h"

// Where every transport's calls meet the runtime.

namespace hashery {

// A result, which puts itself in an outcome when it is called. That is left to the transport, so
// that it does not hold up the device.
using Reply = std::function<void(v1::Outcome&, ReplyTensors&)>;
using Answer = Callback<Reply>;

// The operation must stay as it is until it has been answered.
void Dispatch(ServerContext& context, const Credential& credential, const v1::Operation& operation,
              ReadTensor read, const Caller& caller, const Answer& answer);

// Asks for a scan's next page, which comes as the reply of read_rows or find_voxels. After the last
// page the reply is null. A scan that cannot start says why at its first page. It counts as a
// stream for as long as it lives.
using NextPage = std::function<void(const Caller&, const Answer&)>;

NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanRequest& message);
NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanVoxelsRequest& message);

inline NextPage FailedScan(const absl::Status& failure) {
  return [failure](const Caller& /*caller*/, const Answer& answer) { answer(failure); };
}

// Makes `outcome` say that its operation failed, and nothing else.
void WriteFailure(const absl::Status& status, v1::Outcome& outcome);

}  // namespace hashery
