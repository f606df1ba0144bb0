#include "server/tensors.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "engine/transfer/outputs.h"

namespace hashery {
namespace {

absl::Status FetchFromGpu(Device& device, ReplyTensors& tensors) {
  const OnLane lane(Lane::kCopies);
  std::vector<Owner> sources;
  absl::Status status;
  for (auto& [message, values] : tensors) {
    if (values.memory == Memory::kHost) continue;
    absl::StatusOr<Owner> source = QueueCopyToHost(device, values);
    status.Update(source.status());
    if (!source.ok()) break;
    sources.push_back(*std::move(source));
  }
  if (!sources.empty()) HASHERY_RETURN_IF_ERROR(device.Wait());
  // A write has happened by now, which is what RESOURCE_EXHAUSTED would deny.
  return status.ok() ? status : absl::UnavailableError(status.message());
}

// A reply is counted by its own size, so a slow reader must not keep a whole merged batch alive.
void CopyOutOfLargerBlocks(Device& device, ReplyTensors& tensors) {
  const auto is_attached = [](const ReplyTensor& tensor) {
    return std::ssize(tensor.values.data) >= kSmallestAttachment;
  };
  if (std::ranges::none_of(tensors, is_attached)) return;
  std::map<const void*, int64_t> used;
  for (const auto& [message, values] : tensors) used[values.owner.get()] += std::ssize(values.data);
  for (ReplyTensor& tensor : tensors) {
    TensorView& values = tensor.values;
    if (!is_attached(tensor) || BytesHeldBy(values) <= 2 * used[values.owner.get()]) continue;
    const int64_t bytes = std::ssize(values.data);
    const absl::StatusOr<std::shared_ptr<std::byte>> copy = NewAttachment(device, bytes);
    if (!copy.ok()) continue;
    std::ranges::copy(values.data, copy->get());
    values = {values.type, {copy->get(), values.data.size()}, Memory::kHost, *copy};
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> NewAttachment(Device& device, int64_t bytes) {
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> buffer, device.Allocate(bytes, MemoryKind::kPinned));
  const auto owner = std::make_shared<Buffer<std::byte>>(std::move(buffer));
  return std::shared_ptr<std::byte>(owner, owner->data());
}

absl::StatusOr<Attachments> AttachTensors(Device& device, ReplyTensors tensors) {
  HASHERY_RETURN_IF_ERROR(FetchFromGpu(device, tensors));
  CopyOutOfLargerBlocks(device, tensors);
  Attachments attachments;
  for (const auto& [message, values] : tensors) Attach(values, message, attachments);
  return attachments;
}

std::vector<SharedBytes> EncodeReply(Admission& admission, const google::protobuf::Message& reply,
                                     const Attachments& attachments) {
  std::vector<SharedBytes> pieces = EncodeWithAttachments(reply, attachments);
  if (pieces.size() == 1 && std::ssize(pieces.front().bytes) < Admission::kFewestCountedBytes) {
    return pieces;
  }
  for (auto& [bytes, owner] : pieces) {
    owner = CountedOwner(std::move(owner), admission.CountBytes(std::ssize(bytes)));
  }
  return pieces;
}

}  // namespace hashery
