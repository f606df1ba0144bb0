#include "client/cpp/transport/in_process_calls.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "proto/attachments.h"

namespace hashery::internal {
namespace {

using Lent = InProcessLine::Lent;

// Takes the tensors of one reply, into memory on the server's GPU or, for a null one, on the host.
class ResultsInProcess {
 public:
  ResultsInProcess(InProcessLink& link, InProcessLine& line, const Gpu* gpu, BufferPool& pool)
      : link_(link), line_(line), gpu_(gpu), pool_(pool) {}

  // Names a reply buffer in `message`, unless the reply is as well off without one.
  absl::Status OfferRoom(int64_t bytes, v1::SameHostRequest& message, std::vector<Lent>& buffers) {
    if (bytes < (gpu_ != nullptr ? 1 : kSmallestAttachment)) return absl::OkStatus();
    HASHERY_ASSIGN_OR_RETURN(room_, Allocate(bytes));
    buffers.push_back({{room_.get(), static_cast<size_t>(bytes)}, memory()});
    message.mutable_reply_room()->set_buffer(buffers.size());
    message.mutable_reply_room()->set_bytes(bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<Answer> Read(v1::Outcome&& outcome, int number) const {
    return Answer::From(std::move(outcome), number,
                        [this](const v1::Tensor::Staged& staged, int64_t bytes,
                               SharedTensor& tensor) { return Take(staged, bytes, tensor); });
  }

 private:
  Memory memory() const { return gpu_ != nullptr ? Memory::kGpu : Memory::kHost; }

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) const {
    if (gpu_ == nullptr) return pool_.TakePrivate(bytes);
    HASHERY_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory, link_.Allocate(*gpu_, bytes));
    std::byte* const address = memory.get();
    return std::shared_ptr<std::byte>(address, QueuedResult{std::move(memory), gpu_->stream()});
  }

  absl::Status Take(const v1::Tensor::Staged& staged, int64_t bytes, SharedTensor& tensor) const {
    tensor.memory = memory();
    if (staged.buffer() != InProcessLine::kHeldBuffer) {
      tensor.data = {room_.get() + staged.offset(), static_cast<size_t>(bytes)};
      tensor.owner = room_;
      return absl::OkStatus();
    }
    HASHERY_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> own, Allocate(bytes));
    const std::span to(own.get(), static_cast<size_t>(bytes));
    tensor.data = to;
    tensor.owner = own;
    return line_.Fetch(staged.offset(), {to, memory()});
  }

  InProcessLink& link_;
  InProcessLine& line_;
  const Gpu* const gpu_;
  BufferPool& pool_;
  std::shared_ptr<std::byte> room_;
};

class InProcessScan final : public Download<Answer> {
 public:
  InProcessScan(std::shared_ptr<InProcessLink> link, std::unique_ptr<InProcessLine> line,
                v1::SameHostRequest first, std::shared_ptr<BufferPool> pool)
      : link_(std::move(link)),
        line_(std::move(line)),
        pool_(std::move(pool)),
        request_(std::move(first)) {}

  absl::StatusOr<bool> Next(Answer& answer, Timeout /*timeout*/) override {
    v1::SameHostReply reply;
    line_->Call(request_, {}, std::nullopt, reply);
    request_.mutable_next_page();
    HASHERY_ASSIGN_OR_RETURN(v1::Outcome page, PageIn(reply));
    const int number = page.reply_case();
    if (number == v1::Outcome::REPLY_NOT_SET) return false;
    HASHERY_ASSIGN_OR_RETURN(
        answer, ResultsInProcess(*link_, *line_, nullptr, *pool_).Read(std::move(page), number));
    return true;
  }

 private:
  const std::shared_ptr<InProcessLink> link_;
  const std::unique_ptr<InProcessLine> line_;
  const std::shared_ptr<BufferPool> pool_;
  v1::SameHostRequest request_;
};

}  // namespace

absl::StatusOr<Answer> CallInProcess(InProcessLink& link, Request& request, int64_t max_reply_bytes,
                                     BufferPool& pool, Timeout timeout) {
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<InProcessLine> line, link.OpenLine());
  const Gpu* const gpu =
      request.gpu && request.gpu->uuid() == link.gpu_uuid() ? &*request.gpu : nullptr;
  const TensorSlots slots = TensorsOf(request.operation);
  std::vector<Lent> buffers;
  std::vector<std::shared_ptr<const void>> copies;
  for (size_t i = 0; i < slots.size(); ++i) {
    TensorView tensor = request.tensors[i];
    if (tensor.memory == Memory::kGpu && gpu == nullptr) {
      HASHERY_RETURN_IF_ERROR(CopyToHost(*request.gpu, pool, tensor));
      copies.push_back(tensor.owner);
    }
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the server only reads inputs.
    auto* const address = const_cast<std::byte*>(tensor.data.data());
    buffers.push_back({{address, tensor.data.size()}, tensor.memory});
    slots[i].tensor->mutable_staged()->set_buffer(buffers.size());
    slots[i].tensor->mutable_staged()->set_offset(0);
  }
  v1::SameHostRequest message;
  ResultsInProcess results(link, *line, gpu, pool);
  HASHERY_RETURN_IF_ERROR(
      results.OfferRoom(std::min(request.reply_bytes, max_reply_bytes), message, buffers));
  if (timeout) {
    request.operation.set_timeout_micros(
        std::max<int64_t>(std::chrono::ceil<std::chrono::microseconds>(*timeout).count(), 1));
  }

  v1::SameHostReply reply;
  message.mutable_operation()->Swap(&request.operation);
  line->Call(message, buffers, gpu != nullptr ? std::optional<void*>(gpu->stream()) : std::nullopt,
             reply);
  message.mutable_operation()->Swap(&request.operation);
  request.was_sent = true;
  return results.Read(std::move(*reply.mutable_outcome()), request.operation.request_case());
}

absl::StatusOr<std::unique_ptr<Download<Answer>>> ScanInProcess(std::shared_ptr<InProcessLink> link,
                                                                const ScanRequest& request,
                                                                std::shared_ptr<BufferPool> pool) {
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<InProcessLine> line, link->OpenLine());
  return std::make_unique<InProcessScan>(std::move(link), std::move(line), request.message,
                                         std::move(pool));
}

}  // namespace hashery::internal
