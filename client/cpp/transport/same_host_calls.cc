#include "client/cpp/transport/same_host_calls.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/cores.h"
#include "engine/core/status.h"
#include "proto/attachments.h"
#include "proto/same_host_terms.h"
#include "proto/uncached_copy.h"

namespace hashery::internal {
namespace {

int64_t Padded(size_t bytes) { return RoundUp(static_cast<int64_t>(bytes), kStagedAlignment); }

// One core copies more slowly than the GPU reads.
void CopyOnHost(std::span<const std::byte> from, std::byte* to, Workers& workers) {
  constexpr int64_t kPieceBytes = int64_t{512} << 10;
  constexpr int kMostCopiers = 4;
  const int64_t pieces = std::ssize(from) / kPieceBytes;
  const int width = std::min(kMostCopiers, UsableCores() / 2);
  if (pieces < 3 || width < 2) {
    std::ranges::copy(from, to);
    return;
  }
  workers.ForEach(pieces, width, [&](int64_t piece) {
    const int64_t start = piece * kPieceBytes;
    const int64_t end = piece + 1 < pieces ? start + kPieceBytes : std::ssize(from);
    CopyUncached(to + start, from.data() + start, end - start);
  });
}

// Puts one request's tensors where the server can read them, and keeps them there. Each takes the
// first way that is open: where it lies, a GPU buffer, a host buffer, the message.
class StagedTensors {
 public:
  StagedTensors(SameHostLine& line, Request& request, const Gpu* servers_gpu, Workers& workers)
      : line_(line), request_(request), servers_gpu_(servers_gpu), workers_(workers) {}

  absl::Status Stage(int64_t smallest_staged, const Deadline& deadline) {
    const TensorSlots slots = TensorsOf(request_.operation);
    std::vector<Entry> for_gpu;
    std::vector<Entry> for_host;
    std::vector<Entry> for_message;
    for (size_t i = 0; i < slots.size(); ++i) {
      const TensorView& tensor = request_.tensors[i];
      const bool is_on_servers_gpu = tensor.memory == Memory::kGpu && servers_gpu_ != nullptr;
      if (std::ssize(tensor.data) < (is_on_servers_gpu ? 1 : smallest_staged)) {
        for_message.push_back({&tensor, slots[i].tensor});
      } else if (const auto location = line_.link().pool(tensor.memory).Locate(tensor.data)) {
        Point(*slots[i].tensor, location->number, location->offset);
      } else {
        (is_on_servers_gpu ? for_gpu : for_host).push_back({&tensor, slots[i].tensor});
      }
    }
    HASHERY_ASSIGN_OR_RETURN(on_gpu_, Pack(for_gpu, servers_gpu_, for_host, deadline));
    HASHERY_ASSIGN_OR_RETURN(on_host_, Pack(for_host, nullptr, for_message, deadline));
    for (const auto& [tensor, field] : for_message) {
      std::string& text = *field->mutable_data();
      if (tensor->memory == Memory::kHost) {
        text.assign(reinterpret_cast<const char*>(tensor->data.data()), tensor->data.size());
      } else {
        text.resize(tensor->data.size());
        HASHERY_RETURN_IF_ERROR(request_.gpu->Copy(tensor->data, text.data()));
      }
    }
    return request_.gpu ? request_.gpu->Wait() : absl::OkStatus();
  }

 private:
  struct Entry {
    const TensorView* tensor;
    v1::Tensor* field;
  };

  static void Point(v1::Tensor& field, uint64_t buffer, int64_t offset) {
    field.mutable_staged()->set_buffer(buffer);
    field.mutable_staged()->set_offset(offset);
  }

  // Copies the entries into one buffer, or if it is refused, adds them to `otherwise`.
  absl::StatusOr<std::shared_ptr<Buffer>> Pack(const std::vector<Entry>& entries, const Gpu* gpu,
                                               std::vector<Entry>& otherwise,
                                               const Deadline& deadline) {
    if (entries.empty()) return nullptr;
    int64_t bytes = 0;
    for (const Entry& entry : entries) bytes += Padded(entry.tensor->data.size());
    HASHERY_ASSIGN_OR_RETURN(std::shared_ptr<Buffer> buffer,
                             line_.TakeBuffer(bytes, gpu, deadline));
    if (buffer == nullptr) {
      otherwise.insert(otherwise.end(), entries.begin(), entries.end());
      return nullptr;
    }
    int64_t offset = 0;
    for (const auto& [tensor, field] : entries) {
      std::byte* to = buffer->bytes.data() + offset;
      if (tensor->memory == Memory::kGpu) {
        HASHERY_RETURN_IF_ERROR(request_.gpu->Copy(tensor->data, to));
      } else {
        CopyOnHost(tensor->data, to, workers_);
      }
      Point(*field, buffer->number, offset);
      offset += Padded(tensor->data.size());
    }
    return buffer;
  }

  SameHostLine& line_;
  Request& request_;
  const Gpu* const servers_gpu_;
  Workers& workers_;
  std::shared_ptr<Buffer> on_gpu_;
  std::shared_ptr<Buffer> on_host_;
};

// The staging buffer for one reply's tensors. The tensors keep the buffer alive.
class ReplyBuffer {
 public:
  // Names a buffer in `message`, unless the reply is small or the server refuses.
  absl::Status Offer(SameHostLine& line, int64_t bytes, int64_t smallest_staged,
                     const Gpu* servers_gpu, v1::SameHostRequest& message,
                     const Deadline& deadline) {
    if (servers_gpu != nullptr && bytes > 0) {
      HASHERY_ASSIGN_OR_RETURN(buffer_, line.TakeBuffer(bytes, servers_gpu, deadline));
      if (buffer_ != nullptr) memory_ = Memory::kGpu;
    }
    if (buffer_ == nullptr && bytes >= smallest_staged) {
      HASHERY_ASSIGN_OR_RETURN(buffer_, line.TakeBuffer(bytes, nullptr, deadline));
    }
    if (buffer_ == nullptr) return absl::OkStatus();
    message.mutable_reply_room()->set_buffer(buffer_->number);
    message.mutable_reply_room()->set_bytes(std::ssize(buffer_->bytes));
    return absl::OkStatus();
  }

  absl::StatusOr<Answer> Read(v1::Outcome&& outcome, int number) const {
    return Answer::From(std::move(outcome), number,
                        [this](const v1::Tensor::Staged& staged, int64_t bytes,
                               SharedTensor& tensor) { return Find(staged, bytes, tensor); });
  }

 private:
  absl::Status Find(const v1::Tensor::Staged& staged, int64_t bytes, SharedTensor& tensor) const {
    const int64_t offset = staged.offset();
    if (buffer_ == nullptr || staged.buffer() != buffer_->number || offset < 0 ||
        offset % kStagedAlignment != 0 || bytes > std::ssize(buffer_->bytes) - offset) {
      return InvalidArgument(bytes, " bytes at offset ", offset, " of buffer ", staged.buffer(),
                             " are not in the reply buffer");
    }
    tensor.data = buffer_->bytes.subspan(offset, bytes);
    tensor.memory = memory_;
    tensor.owner = buffer_;
    // A few bytes that the caller keeps should not hold a large buffer.
    if (memory_ == Memory::kHost && bytes < kSmallestAttachment) {
      auto copy = std::make_shared<std::vector<std::byte>>(tensor.data.begin(), tensor.data.end());
      tensor.data = *copy;
      tensor.owner = std::move(copy);
    }
    return absl::OkStatus();
  }

  std::shared_ptr<Buffer> buffer_;
  Memory memory_ = Memory::kHost;
};

using ScanPage = absl::StatusOr<std::optional<Answer>>;

ScanPage AskForPage(SameHostLine& line, v1::SameHostRequest message, int64_t bytes,
                    const Deadline& deadline) {
  ReplyBuffer buffer;
  HASHERY_RETURN_IF_ERROR(
      buffer.Offer(line, bytes, kSmallestAttachment, nullptr, message, deadline));
  v1::SameHostReply reply;
  HASHERY_RETURN_IF_ERROR(line.Exchange(message, reply, deadline));
  HASHERY_ASSIGN_OR_RETURN(v1::Outcome page, PageIn(reply));
  const int number = page.reply_case();
  if (number == v1::Outcome::REPLY_NOT_SET) return std::nullopt;
  HASHERY_ASSIGN_OR_RETURN(Answer answer, buffer.Read(std::move(page), number));
  return std::optional(std::move(answer));
}

class SameHostScan final : public Download<Answer> {
 public:
  SameHostScan(std::unique_ptr<SameHostLine> line, int64_t page_bytes, ScanPage first)
      : line_(std::move(line)), page_bytes_(page_bytes), first_(std::move(first)) {}

  // Any other call ends the scan. Closing the socket would too, and might free the link's buffers.
  ~SameHostScan() override {
    if (line_ == nullptr) return;
    v1::SameHostRequest other;
    other.mutable_operation()->mutable_get_server_info();
    v1::SameHostReply reply;
    line_->Exchange(other, reply, Deadline(kTidyingTime)).IgnoreError();
  }

  absl::StatusOr<bool> Next(Answer& answer, Timeout timeout) override {
    HASHERY_ASSIGN_OR_RETURN(std::optional<Answer> page, TakePage(timeout));
    if (!page) {
      line_.reset();
      return false;
    }
    answer = *std::move(page);
    return true;
  }

 private:
  ScanPage TakePage(Timeout timeout) {
    if (first_) return *std::exchange(first_, std::nullopt);
    v1::SameHostRequest next;
    next.mutable_next_page();
    return AskForPage(*line_, std::move(next), page_bytes_, Deadline(timeout));
  }

  std::unique_ptr<SameHostLine> line_;
  const int64_t page_bytes_;
  std::optional<ScanPage> first_;
};

}  // namespace

absl::StatusOr<Answer> CallOnLine(SameHostLine& line, Request& request, int64_t max_reply_bytes,
                                  Workers& workers, const Deadline& deadline) {
  const bool shares_gpu = request.gpu && request.gpu->uuid() == line.link().server().gpu_uuid();
  const Gpu* servers_gpu = shares_gpu ? &*request.gpu : nullptr;
  const int64_t smallest_staged = line.link().SmallestStagedForNextCall();
  v1::SameHostRequest message;
  ReplyBuffer buffer;
  HASHERY_RETURN_IF_ERROR(buffer.Offer(line, std::min(request.reply_bytes, max_reply_bytes),
                                       smallest_staged, servers_gpu, message, deadline));
  StagedTensors staged(line, request, servers_gpu, workers);
  HASHERY_RETURN_IF_ERROR(staged.Stage(smallest_staged, deadline));

  v1::SameHostReply reply;
  message.mutable_operation()->Swap(&request.operation);
  const absl::Status status = line.Exchange(message, reply, deadline);
  message.mutable_operation()->Swap(&request.operation);
  if (line.has_sent_call()) request.was_sent = true;
  HASHERY_RETURN_IF_ERROR(status);
  return buffer.Read(std::move(*reply.mutable_outcome()), request.operation.request_case());
}

absl::StatusOr<std::unique_ptr<Download<Answer>>> ScanOnLine(std::unique_ptr<SameHostLine>& line,
                                                             const ScanRequest& request,
                                                             const Deadline& deadline) {
  ScanPage first = AskForPage(*line, request.message, request.page_bytes, deadline);
  if (!line->has_sent_call()) return first.status();
  return std::make_unique<SameHostScan>(std::move(line), request.page_bytes, std::move(first));
}

}  // namespace hashery::internal
