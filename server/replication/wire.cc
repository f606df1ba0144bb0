#include "server/replication/wire.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "proto/grpc_bytes.h"

namespace hashery::replication {
namespace {

using WriteBuffer = absl::FunctionRef<absl::Status(const grpc::ByteBuffer&)>;

// gRPC takes in a whole message before it hands on any of it.
constexpr size_t kLargestData = size_t{1} << 20;
constexpr int64_t kLargestFrames = int64_t{1} << 44;

absl::Status WriteData(v1::FollowResponse message, Bytes data, Owner owner, WriteBuffer write) {
  Attachments attachments;
  Attach({{DType::kUint8, {std::ssize(data)}}, data, Memory::kHost, std::move(owner)},
         message.mutable_data(), attachments);
  return write(ToByteBuffer(message, attachments));
}

absl::Status WriteFrames(Frames step, v1::FollowResponse message, WriteBuffer write) {
  const auto records = std::make_shared<const std::vector<Record>>(std::move(step.records));
  int64_t total = 0;
  for (const Record& record : *records) {
    message.mutable_frames()->add_sizes(record.frame_bytes() - Record::kFrameHeaderBytes);
    total += record.frame_bytes() - Record::kFrameHeaderBytes;
  }
  // The reader needs the sizes before it has a place for attached bytes.
  if (total >= kSmallestAttachment) {
    HASHERY_RETURN_IF_ERROR(write(ToByteBuffer(std::exchange(message, {}), {})));
  }
  std::string gathered;
  const auto flush = [&] {
    if (gathered.empty()) return absl::OkStatus();
    const auto data = std::make_shared<const std::string>(std::exchange(gathered, {}));
    return WriteData(std::exchange(message, {}), BytesIn(*data), data, write);
  };
  for (const Record& record : *records) {
    for (Bytes part : record.Parts()) {
      const bool is_small = std::ssize(part) < kSmallestAttachment;
      if (is_small) AppendBytes(gathered, std::exchange(part, {}));
      if (!is_small || gathered.size() >= kLargestData) HASHERY_RETURN_IF_ERROR(flush());
      for (size_t done = 0; done < part.size(); done += kLargestData) {
        const Bytes piece = part.subspan(done, std::min(kLargestData, part.size() - done));
        HASHERY_RETURN_IF_ERROR(WriteData({}, piece, records, write));
      }
    }
  }
  return flush();
}

struct StepEncoder {
  v1::FollowResponse& message;
  int64_t clock_offset_micros;

  void operator()(const BeginCopy& step) const {
    message.mutable_begin_copy()->set_name(step.name);
    message.mutable_begin_copy()->set_file_id(step.file_id);
    message.mutable_begin_copy()->set_keep_aside(step.keep_aside);
  }
  void operator()(const Frames& /*see_write_frames*/) const {}
  void operator()(const CaughtUp& step) const {
    message.mutable_caught_up()->set_epoch(step.epoch_start.epoch);
    message.mutable_caught_up()->set_epoch_start(step.epoch_start.number);
  }
  void operator()(const GiveName& step) const {
    message.mutable_name()->set_name(step.name);
    message.mutable_name()->set_serial(step.serial);
    message.mutable_name()->set_keep_aside(step.keep_aside);
  }
  void operator()(const Drop& step) const {
    message.mutable_drop()->set_keep_aside(step.keep_aside);
  }
  void operator()(const Mark& step) const {
    v1::FollowResponse::Mark& mark = *message.mutable_mark();
    mark.set_number(step.number);
    if (step.as_of) mark.set_as_of_micros(MicrosOf(*step.as_of) + clock_offset_micros);
    mark.set_named_through(step.named_through);
    mark.set_makes_standby(step.makes_standby);
  }
};

absl::Status DoesNotFit() { return InvalidArgument("the frames' bytes do not fit their sizes"); }

// Moves `rest` past the message's data, which is put there unless it is there already.
absl::Status TakeData(const v1::FollowResponse& message, const Attachments& attachments,
                      std::span<std::byte>& rest) {
  HASHERY_ASSIGN_OR_RETURN(const TensorView tensor,
                           hashery::FromProto(message.data(), attachments));
  const Bytes data = tensor.data;
  if (data.empty() || data.size() > rest.size()) return DoesNotFit();
  if (data.data() != rest.data()) std::memcpy(rest.data(), data.data(), data.size());
  rest = rest.subspan(data.size());
  return absl::OkStatus();
}

}  // namespace

void ToProto(const HeldCopy& copy, v1::HeldCopy* message) {
  message->set_id(copy.id);
  message->set_name(copy.name);
  message->set_serial(copy.serial);
  message->set_epoch(copy.version.value_or(SessionVersion()).epoch);
  message->set_version(copy.version.value_or(SessionVersion()).number);
  message->set_is_replicated(copy.is_replicated);
}

HeldCopy FromProto(const v1::HeldCopy& message) {
  HeldCopy copy{message.id(), message.name(), message.serial(), {}, message.is_replicated()};
  if (message.epoch() != 0) copy.version = {message.epoch(), message.version()};
  return copy;
}

absl::Status WriteStep(Step step, v1::FollowResponse message, int64_t clock_offset_micros,
                       WriteBuffer write) {
  if (auto* frames = std::get_if<Frames>(&step)) {
    return WriteFrames(std::move(*frames), std::move(message), write);
  }
  std::visit(StepEncoder{message, clock_offset_micros}, step);
  return write(ToByteBuffer(message, {}));
}

absl::StatusOr<Received> ReadStep(Device& device,
                                  absl::FunctionRef<absl::Status(grpc::ByteBuffer&)> read) {
  Received received;
  std::shared_ptr<Buffer<std::byte>> memory;
  std::span<std::byte> rest;
  const auto place = [&](int64_t bytes) -> absl::StatusOr<std::shared_ptr<std::byte>> {
    if (bytes > std::ssize(rest)) return DoesNotFit();
    return std::shared_ptr<std::byte>(memory, rest.data());
  };
  const auto read_into = [&](v1::FollowResponse& message) -> absl::StatusOr<Attachments> {
    grpc::ByteBuffer buffer;
    HASHERY_RETURN_IF_ERROR(read(buffer));
    return FromByteBuffer(buffer, message, place);
  };
  HASHERY_RETURN_IF_ERROR(read_into(received.message).status());
  if (!received.message.has_frames()) return received;

  for (const int64_t size : received.message.frames().sizes()) {
    if (size <= 0 || size > kLargestFrames - received.bytes) return DoesNotFit();
    received.bytes += size;
  }
  HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> pinned,
                           device.Allocate(received.bytes, MemoryKind::kPinned));
  received.owner = memory = std::make_shared<Buffer<std::byte>>(std::move(pinned));
  rest = {memory->data(), static_cast<size_t>(received.bytes)};
  for (Bytes all = rest; const int64_t size : received.message.frames().sizes()) {
    received.frames.push_back(all.first(size));
    all = all.subspan(size);
  }
  if (received.message.has_data()) HASHERY_RETURN_IF_ERROR(TakeData(received.message, {}, rest));
  while (!rest.empty()) {
    v1::FollowResponse next;
    HASHERY_ASSIGN_OR_RETURN(const Attachments attachments, read_into(next));
    HASHERY_RETURN_IF_ERROR(TakeData(next, attachments, rest));
  }
  return received;
}

}  // namespace hashery::replication
