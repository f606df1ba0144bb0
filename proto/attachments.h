#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/core/tensor.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "google/protobuf/message.h"
#include "hashery/v1/tensor.pb.h"

// Protocol Buffers copies a `bytes` field into and out of a string of its own. To spare large
// tensors that, their bytes stay beside the message, as attachments. The tensor is then `staged` in
// buffer 0, with the attachment's position as its offset. That form never leaves the process: the
// two functions below turn it into ordinary encoded messages and back.

namespace hashery {

inline constexpr uint64_t kAttachmentBuffer = 0;
// Fewer bytes than this are copied sooner than they are kept apart.
inline constexpr int64_t kSmallestAttachment = int64_t{32} << 10;

// Host memory, and what keeps it alive.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

using Attachments = std::vector<SharedBytes>;

// Describes a tensor in host memory, and attaches its bytes, or copies them if they are few.
void Attach(const TensorView& tensor, v1::Tensor* message, Attachments& attachments);

// The view points into the message or an attachment.
absl::StatusOr<TensorView> FromProto(const v1::Tensor& message, const Attachments& attachments);

// The encoded message, in pieces of which each attachment is one, uncopied.
std::vector<SharedBytes> EncodeWithAttachments(const google::protobuf::Message& message,
                                               const Attachments& attachments);

// Memory for one attachment of the given size.
using AllocateAttachment = absl::FunctionRef<absl::StatusOr<std::shared_ptr<std::byte>>(int64_t)>;

// What a message may hold beside its tensors' data. A field of two bytes can take a hundred to
// parse.
struct MessageBounds {
  // Each entry of a repeated field is one, and so is each byte of a packed one.
  int64_t fields = INT64_MAX;
  int64_t text_bytes = INT64_MAX;
};

// The largest request that is valid, a call of 1,024 finds of 32 columns, has under half of each.
inline constexpr MessageBounds kRequestBounds{int64_t{1} << 17, int64_t{10} << 20};

// Parses `size` bytes into `message`, and copies each large tensor, once, into an attachment.
absl::StatusOr<Attachments> DecodeWithAttachments(google::protobuf::io::ZeroCopyInputStream& input,
                                                  int64_t size, google::protobuf::Message& message,
                                                  AllocateAttachment allocate,
                                                  const MessageBounds& bounds = {});

}  // namespace hashery
