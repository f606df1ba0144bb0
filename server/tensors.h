#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/attachments.h"
#include "server/server_context.h"

// Where the elements of a message's tensors come from and go to.

namespace hashery {

// Gives the elements of a request's tensor, wherever its transport has them.
using ReadTensor = absl::FunctionRef<absl::StatusOr<TensorView>(const v1::Tensor&)>;

// A tensor of a reply, whose message is still empty.
struct ReplyTensor {
  v1::Tensor* message;
  TensorView values;
};
using ReplyTensors = std::vector<ReplyTensor>;

// Pooled host memory that the device copies from at full speed.
absl::StatusOr<std::shared_ptr<std::byte>> NewAttachment(Device& device, int64_t bytes);

// Fills in the messages, after fetching what is on the GPU.
absl::StatusOr<Attachments> AttachTensors(Device& device, ReplyTensors tensors);

// The pieces of a large reply count as queued bytes for as long as they live.
std::vector<SharedBytes> EncodeReply(Admission& admission, const google::protobuf::Message& reply,
                                     const Attachments& attachments);

}  // namespace hashery
