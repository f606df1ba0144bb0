#include "server/same_host/call_handler.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <memory>
#include <thread>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/byte_size.h"
#include "engine/transfer/outputs.h"
#include "proto/convert.h"
#include "proto/same_host_terms.h"
#include "proto/spinning.h"

namespace hashery {

// A result that is made in the reply buffer must start where the protocol says that it does.
static_assert(kArrayAlignment % kStagedAlignment == 0);

absl::StatusOr<std::span<std::byte>> PartOfBuffer(std::span<std::byte> whole, uint64_t buffer,
                                                  int64_t offset, int64_t bytes) {
  const int64_t size = std::ssize(whole);
  if (offset < 0 || bytes < 0 || offset > size || bytes > size - offset) {
    return InvalidArgument("got ", bytes, " bytes at offset ", offset,
                           ", expected them within the ", size, " bytes of buffer ", buffer);
  }
  return whole.subspan(offset, bytes);
}

void SetStaged(const ReplyTensor& tensor, uint64_t buffer, int64_t offset) {
  ToProto(tensor.values.type, tensor.message);
  tensor.message->mutable_staged()->set_buffer(buffer);
  tensor.message->mutable_staged()->set_offset(offset);
}

absl::Status CallHandler::CheckRequestSize(int64_t bytes) const {
  const int64_t limit = context_.runtime.options().max_message_bytes;
  if (bytes <= limit) return absl::OkStatus();
  return ResourceExhausted("the request holds ", bytes, " bytes, over the message size limit of ",
                           limit, " (", FormatByteSize(limit), ") that --max-message-size sets");
}

void CallHandler::Count(const Call& call, const absl::Status& status) {
  const v1::SameHostRequest& request = call.request;
  if (request.has_scan()) scan_name_ = "scan";
  if (request.has_scan_voxels()) scan_name_ = "scan_voxels";
  if (request.has_operation()) {
    context_.metrics.CountCall(NameOf(request.operation()), status, call.arrival);
  } else if (request.has_map()) {
    context_.metrics.CountCall("map", status, call.arrival);
  } else if (request.has_scan() || request.has_scan_voxels() || request.has_next_page()) {
    context_.metrics.CountCall(scan_name_, status, call.arrival);
  }
}

absl::Status CallHandler::Run(Call& call) {
  const v1::SameHostRequest& request = call.request;
  // An open scan ends here, unless this request reads its next page.
  NextPage scan = std::exchange(scan_, nullptr);
  if (!request.has_next_page()) scan = nullptr;
  if (const v1::BufferRange& asked = request.reply_room(); request.has_reply_room()) {
    HASHERY_ASSIGN_OR_RETURN(
        call.reply_buffer,
        WithContext(FindBuffer(asked.buffer(), asked.offset(), asked.bytes()), "reply_room"));
  }
  if (request.has_operation()) return RunOperation(call);
  if (request.has_scan()) scan = StartScan(context_, credential_, request.scan());
  if (request.has_scan_voxels()) scan = StartScan(context_, credential_, request.scan_voxels());
  if (scan != nullptr) return ReadPage(std::move(scan), call);
  if (request.has_next_page()) return absl::FailedPreconditionError("the socket has no open scan");
  if (request.has_hello() || request.has_challenge()) {
    return absl::FailedPreconditionError("the socket has had its hello");
  }
  return InvalidArgument("the message has no request that this server knows");
}

absl::Status CallHandler::RunOperation(Call& call) {
  int64_t total = call.message_bytes;
  const auto read = [&](const v1::Tensor& tensor) -> absl::StatusOr<TensorView> {
    const v1::Tensor::Staged& place = tensor.staged();
    if (!tensor.has_staged()) return FromProto(tensor);
    if (place.buffer() == kAttachmentBuffer && !call.request_attachments.empty()) {
      return FromProto(tensor, call.request_attachments);
    }
    HASHERY_ASSIGN_OR_RETURN(TensorType type, TypeOf(tensor));
    HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, type.CheckedBytes());
    HASHERY_ASSIGN_OR_RETURN(SharedRange range, FindBuffer(place.buffer(), place.offset(), bytes));
    HASHERY_RETURN_IF_ERROR(CheckRequestSize(total += bytes));
    return TensorView{std::move(type), range.bytes, range.memory, std::move(range.owner),
                      /*is_shared=*/!is_guest_};
  };
  const v1::Operation& operation = call.request.operation();
  return SubmitAndWait(call, Deadline(operation), [&](const Caller& caller, const Answer& answer) {
    Dispatch(context_, credential_, operation, read, caller, answer);
  });
}

absl::Status CallHandler::ReadPage(NextPage scan, Call& call) {
  HASHERY_RETURN_IF_ERROR(SubmitAndWait(call, Deadline(), scan));
  v1::Outcome& outcome = *call.reply.mutable_outcome();
  if (outcome.reply_case() != v1::Outcome::REPLY_NOT_SET) scan_ = std::move(scan);
  // A swap leaves the tensors' messages at their addresses.
  if (outcome.has_read_rows()) call.reply.mutable_rows()->Swap(outcome.mutable_read_rows());
  if (outcome.has_find_voxels()) call.reply.mutable_voxels()->Swap(outcome.mutable_find_voxels());
  outcome.clear_reply();
  return absl::OkStatus();
}

absl::Status CallHandler::SubmitAndWait(
    Call& call, const Deadline& deadline,
    absl::FunctionRef<void(const Caller&, const Answer&)> submit) {
  struct Awaited {
    absl::StatusOr<Reply> reply = Reply();
    std::thread::id answerer;
    std::atomic<int> has_come = 0;
  };
  const auto awaited = std::make_shared<Awaited>();
  const bool is_for_gpu =
      call.reply_buffer.memory == Memory::kGpu || OnStream::current() != nullptr;
  const Caller caller{
      .admit = [&call](int64_t bytes) { return call.queued.AdmitJob(bytes); },
      .check_still_waiting =
          [this, &deadline](Caller::Wait wait) {
            context_.metrics.CountWait(wait);
            // Asking the socket is not worth it for a request that has only just come.
            return wait > Caller::Wait::zero() && !HasCaller() ? CallerHasGone() : deadline.Check();
          },
      .lends = Caller::Lends::kThreadForAnyWork,
      .is_guest = is_guest_,
      .fetches = is_for_gpu ? Caller::Fetches::kAllResults : Caller::Fetches::kLargeResults,
      .reply_buffer = call.reply_buffer,
      .rooms = call.rooms};
  submit(caller, [awaited](absl::StatusOr<Reply> reply) {
    awaited->reply = std::move(reply);
    awaited->answerer = std::this_thread::get_id();
    awaited->has_come = 1;
    awaited->has_come.notify_one();
  });
  const bool is_small = call.queued.job_bytes() < kLargeTensorBytes;
  Spin([&] { return awaited->has_come != 0; }, is_small ? kLongestBriefCall : kSpinTime);
  awaited->has_come.wait(0);

  call.has_shared_results = awaited->answerer != std::this_thread::get_id();
  if (call.has_shared_results && OnStream::current() != nullptr) {
    HASHERY_RETURN_IF_ERROR(context_.runtime.device().Wait());
  }
  HASHERY_ASSIGN_OR_RETURN(const Reply reply, std::move(awaited->reply));
  ReplyTensors tensors;
  if (reply != nullptr) reply(*call.reply.mutable_outcome(), tensors);
  return Place(std::move(tensors), call);
}

absl::Status CallHandler::Place(ReplyTensors tensors, Call& call) const {
  Device& device = context_.runtime.device();
  const OnLane lane(Lane::kCopies);
  const SharedRange& buffer = call.reply_buffer;
  const v1::BufferRange& asked = call.request.reply_room();
  const auto is_in_place = [&](const TensorView& values) {
    return buffer.owner != nullptr && values.owner == buffer.owner;
  };
  int64_t used = 0;
  for (const auto& [message, values] : tensors) {
    if (!is_in_place(values)) continue;
    used = std::max(used, values.data.data() - buffer.bytes.data() + std::ssize(values.data));
  }
  // A guest's stream orders a copy within the GPU, and then the freeing of its source.
  const bool is_ordered = OnStream::current() != nullptr && !call.has_shared_results;
  bool needs_wait = false;
  for (ReplyTensor& tensor : tensors) {
    const std::span<const std::byte> bytes = tensor.values.data;
    const int64_t start = is_in_place(tensor.values)
                              ? bytes.data() - buffer.bytes.data()
                              : RoundUp(asked.offset() + used, kStagedAlignment) - asked.offset();
    if (bytes.empty() || start + std::ssize(bytes) > std::ssize(buffer.bytes)) {
      call.unplaced.push_back(std::move(tensor));
      continue;
    }
    SetStaged(tensor, asked.buffer(), asked.offset() + start);
    if (is_in_place(tensor.values)) continue;
    used = start + std::ssize(bytes);
    if (buffer.memory == Memory::kHost && tensor.values.memory == Memory::kHost) {
      std::ranges::copy(bytes, &buffer.bytes[start]);
    } else {
      device.Copy(&buffer.bytes[start], bytes.data(), std::ssize(bytes));
      needs_wait = needs_wait || !is_ordered || buffer.memory != tensor.values.memory;
    }
  }
  return needs_wait ? device.Wait() : absl::OkStatus();
}

}  // namespace hashery
