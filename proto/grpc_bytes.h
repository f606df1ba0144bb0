#pragma once

#include <memory>
#include <vector>

#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "proto/attachments.h"

// Between messages with attachments and gRPC's raw buffers, for the server and the client.

namespace hashery {

// Copies no piece. gRPC holds each one's owner until it is done with the bytes, which may be
// after the call has ended.
inline grpc::ByteBuffer ToByteBuffer(std::vector<SharedBytes> pieces) {
  using Holder = std::shared_ptr<const void>;
  std::vector<grpc::Slice> slices;
  for (SharedBytes& piece : pieces) {
    slices.emplace_back(
        const_cast<std::byte*>(piece.bytes.data()), piece.bytes.size(),
        [](void* holder) { delete static_cast<Holder*>(holder); },
        new Holder(std::move(piece.owner)));
  }
  return {slices.data(), slices.size()};
}

inline grpc::ByteBuffer ToByteBuffer(const google::protobuf::Message& message,
                                     const Attachments& attachments) {
  return ToByteBuffer(EncodeWithAttachments(message, attachments));
}

// Frees the buffer.
inline absl::StatusOr<Attachments> FromByteBuffer(grpc::ByteBuffer& buffer,
                                                  google::protobuf::Message& message,
                                                  AllocateAttachment allocate,
                                                  const MessageBounds& bounds = {}) {
  grpc::ByteBuffer taken;
  taken.Swap(&buffer);
  grpc::ProtoBufferReader reader(&taken);
  return DecodeWithAttachments(reader, static_cast<int64_t>(taken.Length()), message, allocate,
                               bounds);
}

}  // namespace hashery
