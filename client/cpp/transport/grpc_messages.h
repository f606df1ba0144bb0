#pragma once

#include <algorithm>
#include <cstring>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "engine/core/status.h"
#include "proto/grpc_bytes.h"

// Between requests and answers and gRPC's raw buffers.

namespace hashery::internal {

// gRPC's hold on the caller's tensors, which may last longer than the call. Destroying it waits for
// the end of that.
class Loan {
 public:
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() { AwaitReturn(); }

  std::shared_ptr<const void> NewHolder() {
    auto promise = std::make_shared<std::promise<void>>();
    returns_.push_back(promise->get_future());
    return {nullptr, [promise = std::move(promise)](const void*) { promise->set_value(); }};
  }
  void AwaitReturn() const {
    for (const std::future<void>& returned : returns_) returned.wait();
  }

 private:
  std::vector<std::future<void>> returns_;
};

// Puts the request's tensors into its operation, the large ones as attachments.
inline absl::StatusOr<Attachments> AttachTensors(Request& request, Timeout timeout,
                                                 BufferPool& pool, Loan& loan) {
  Attachments attachments;
  const TensorSlots slots = TensorsOf(request.operation);
  for (size_t i = 0; i < slots.size(); ++i) {
    TensorView tensor = request.tensors[i];
    const bool is_large = std::ssize(tensor.data) >= kSmallestAttachment;
    if (tensor.memory == Memory::kGpu && !tensor.data.empty()) {
      HASHERY_RETURN_IF_ERROR(CopyToHost(*request.gpu, pool, tensor));
    } else if (is_large && timeout) {
      // Nothing makes gRPC let go of bytes that a stalled connection has yet to send. A call that
      // has to return in time therefore sends a copy.
      HASHERY_ASSIGN_OR_RETURN(const auto copy, pool.TakePrivate(std::ssize(tensor.data)));
      std::memcpy(copy.get(), tensor.data.data(), tensor.data.size());
      tensor.data = {copy.get(), tensor.data.size()};
      tensor.owner = copy;
    } else if (is_large) {
      tensor.owner = loan.NewHolder();
    }
    Attach(tensor, slots[i].tensor, attachments);
  }
  return attachments;
}

// Reads the outcome's reply of this number, or with `is_whole` the outcome itself. Each large
// tensor is copied once, into one of `places` or else into memory from the pool.
inline absl::StatusOr<Answer> ReadAnswer(grpc::ByteBuffer& bytes, int number, bool is_whole,
                                         std::vector<Request::Place> places, BufferPool& pool) {
  const auto allocate = [&](int64_t size) -> absl::StatusOr<std::shared_ptr<std::byte>> {
    const auto place = std::ranges::find(places, size, &Request::Place::bytes);
    if (place == places.end()) return pool.TakePrivate(size);
    place->bytes = 0;
    return std::move(place->memory);
  };
  v1::Outcome outcome;
  google::protobuf::Message* message = &outcome;
  if (!is_whole) {
    message = v1::Outcome::GetReflection()->MutableMessage(&outcome, DeclarationOf(number).reply);
  }
  const absl::StatusOr<Attachments> attachments = FromByteBuffer(bytes, *message, allocate);
  if (absl::IsInvalidArgument(attachments.status())) {
    return absl::InternalError(attachments.status().message());
  }
  HASHERY_RETURN_IF_ERROR(attachments.status());
  return Answer::From(
      std::move(outcome), number,
      [&](const v1::Tensor::Staged& staged, int64_t, SharedTensor& tensor) {
        const auto position = static_cast<uint64_t>(staged.offset());
        if (staged.buffer() != kAttachmentBuffer || position >= attachments->size()) {
          return InvalidArgument("got `staged` over gRPC");
        }
        tensor.data = (*attachments)[position].bytes;
        tensor.owner = (*attachments)[position].owner;
        return absl::OkStatus();
      });
}

// For a message without tensors.
inline absl::Status ReadMessage(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  grpc::ProtoBufferReader reader(&bytes);
  if (message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the reply is not a ", message.GetTypeName()));
}

}  // namespace hashery::internal
