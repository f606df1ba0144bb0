#include "server/in_process/guests.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "engine/core/internal/arithmetic.h"
#include "proto/same_host_terms.h"
#include "server/same_host/call_handler.h"

namespace hashery {
namespace {

// Each thread has a flag for late refusals, so that its bad input fails no other thread's call.
constexpr int64_t kLateRefusalFlags = 16384;

int64_t OwnFlagNumber() {
  static std::atomic<int64_t> threads = 0;
  thread_local const int64_t own = threads++ % kLateRefusalFlags;
  return own;
}

absl::Status TakeLateRefusal(uint32_t& raised_by_steps) {
  const std::atomic_ref<uint32_t> flag(raised_by_steps);
  if (flag.load() == 0 || flag.exchange(0) == 0) return absl::OkStatus();
  return InvalidArgument(
      "an earlier lookup of this thread had bad row_splits, so its result is NaN; they must start "
      "at 0, never fall, and end at the number of keys; this call was not applied");
}

}  // namespace

// What the server keeps for one line. Its methods need a ThreadLoan, and the lane for copies.
class GuestHandler final : public CallHandler {
 public:
  using Lent = GuestLine::Lent;

  GuestHandler(ServerContext& context, uint32_t* late_refusals)
      : CallHandler(context, /*is_guest=*/true),
        device_(context.runtime.device()),
        late_refusals_(late_refusals) {
    SetCredential(kOwnersCredential);
  }
  ~GuestHandler() override { DropHeld(); }

  int64_t held_bytes() const { return held_bytes_; }

  absl::Status Answer(const v1::SameHostRequest& request, std::span<const Lent> buffers,
                      std::optional<void*> handle, v1::SameHostReply& reply) {
    uint32_t& late_refusal = late_refusals_[OwnFlagNumber()];
    std::optional<OnStream> on_stream;
    if (handle) {
      HASHERY_ASSIGN_OR_RETURN(const Stream stream,
                               WithContext(device_.CheckStream(*handle), "stream"));
      on_stream.emplace(device_, stream, &late_refusal);
    }
    DropHeld();
    stream_ = on_stream ? std::optional(on_stream->stream()) : std::nullopt;
    buffers_ = buffers;
    is_checked_.assign(buffers.size(), false);
    Call call(context().admission, request, reply);
    absl::Status status = TakeLateRefusal(late_refusal);
    if (status.ok()) status = FindRooms(call);
    if (status.ok()) status = Run(call);
    if (status.ok()) status = Hold(call);
    Count(call, status);
    return status;
  }

  absl::Status Fetch(int64_t offset, const Lent& to) {
    const auto found = held_.find(offset);
    if (found == held_.end() || found->second.data.size() != to.bytes.size()) {
      return InvalidArgument("the line holds no tensor of ", to.bytes.size(), " bytes at offset ",
                             offset);
    }
    const bool is_wanted = to.bytes.data() != nullptr;
    if (is_wanted) HASHERY_RETURN_IF_ERROR(CheckLent(to));
    std::optional<OnStream> on_stream;
    if (stream_) on_stream.emplace(device_, *stream_);
    {
      const TensorView from = std::move(held_.extract(found).mapped());
      if (is_wanted) HASHERY_RETURN_IF_ERROR(CopyOut(from, to));
    }
    if (is_wanted || held_.empty()) MarkLastUse();
    return device_.Fault();
  }

 private:
  absl::Status CheckLent(const Lent& lent) const {
    if (lent.bytes.empty()) return absl::OkStatus();
    if (lent.bytes.data() == nullptr) return InvalidArgument("got a null address");
    HASHERY_RETURN_IF_ERROR(device_.CheckAddress(lent.bytes.data(), lent.memory));
    if (lent.memory == Memory::kHost || stream_) return absl::OkStatus();
    return InvalidArgument("got GPU memory in a call that has no stream");
  }

  absl::StatusOr<SharedRange> FindBuffer(uint64_t buffer, int64_t offset,
                                         int64_t bytes) const override {
    if (buffer == 0 || buffer > buffers_.size()) {
      return InvalidArgument("buffer: got ", buffer, ", expected 1 to ", buffers_.size());
    }
    const Lent& whole = buffers_[buffer - 1];
    HASHERY_ASSIGN_OR_RETURN(const std::span<std::byte> part,
                             PartOfBuffer(whole.bytes, buffer, offset, bytes));
    // A check asks the driver, and one buffer may hold the lists of dozens of tables.
    if (!is_checked_[buffer - 1]) HASHERY_RETURN_IF_ERROR(CheckLent(whole));
    is_checked_[buffer - 1] = true;
    // The owner keeps nothing alive. It tells the results that are made in this buffer.
    return SharedRange{part, whole.memory, Owner(Owner(), whole.bytes.data())};
  }

  absl::Status FindRooms(Call& call) {
    rooms_.clear();
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (!buffers_[i].is_room) continue;
      HASHERY_ASSIGN_OR_RETURN(rooms_.emplace_back(),
                               FindBuffer(i + 1, 0, std::ssize(buffers_[i].bytes)));
    }
    call.rooms = rooms_;
    return absl::OkStatus();
  }

  bool HasCaller() const override { return true; }
  // A guest waits only for a disk, or for other callers' turns.
  void Spin(absl::FunctionRef<bool()> /*is_ready*/,
            std::chrono::microseconds /*time*/) const override {}

  absl::Status Hold(Call& call) {
    ReplyTensors for_message;
    for (ReplyTensor& tensor : call.unplaced) {
      const int64_t bytes = std::ssize(tensor.values.data);
      const auto room = std::ranges::find_if(buffers_, [&](const Lent& lent) {
        return lent.is_room && lent.bytes.data() == tensor.values.data.data();
      });
      if (bytes > 0 && room != buffers_.end()) {
        SetStaged(tensor, room - buffers_.begin() + 1, 0);
        continue;
      }
      if (bytes == 0) tensor.values.memory = Memory::kHost;
      // A caller with rooms has said what it wants on the GPU.
      const bool is_for_gpu = stream_ && (rooms_.empty() || tensor.values.memory == Memory::kGpu);
      if (bytes < (is_for_gpu ? 1 : kSmallestAttachment)) {
        for_message.push_back(std::move(tensor));
        continue;
      }
      SetStaged(tensor, GuestLine::kHeldBuffer, held_bytes_);
      held_.emplace(held_bytes_, std::move(tensor.values));
      held_bytes_ += RoundUp(bytes, kStagedAlignment);
    }
    are_held_shared_ = call.has_shared_results;
    MarkLastUse();
    if (for_message.empty()) return absl::OkStatus();
    return AttachTensors(device_, std::move(for_message)).status();
  }

  absl::Status CopyOut(const TensorView& from, const Lent& to) {
    if (from.memory == Memory::kHost && to.memory == Memory::kHost) {
      std::ranges::copy(from.data, to.bytes.data());
      return absl::OkStatus();
    }
    device_.Copy(to.bytes.data(), from.data.data(), std::ssize(from.data));
    return from.memory == to.memory && !are_held_shared_ ? absl::OkStatus() : device_.Wait();
  }

  // The stream may be gone by the time that the tensors which nobody fetched are dropped.
  void MarkLastUse() { last_use_ = stream_ && !held_.empty() ? device_.NewFence() : nullptr; }

  void DropHeld() {
    const OnStream* const now = OnStream::current();
    if (last_use_ && (now == nullptr || now->stream().id != last_use_->stream_id())) {
      last_use_->Wait();
    }
    last_use_.reset();
    held_.clear();
    held_bytes_ = 0;
  }

  Device& device_;
  uint32_t* const late_refusals_;
  // The rest are of the last call.
  std::span<const Lent> buffers_;
  mutable std::vector<bool> is_checked_;  // For each buffer.
  std::vector<SharedRange> rooms_;
  std::optional<Stream> stream_;
  std::map<int64_t, TensorView> held_;  // By offset.
  int64_t held_bytes_ = 0;
  bool are_held_shared_ = false;
  std::shared_ptr<Fence> last_use_;
};

absl::StatusOr<std::shared_ptr<Guests>> Guests::Open(ServerContext& context) {
  std::shared_ptr<Guests> guests(new Guests(context));
  HASHERY_ASSIGN_OR_RETURN(guests->late_refusals_, context.runtime.device().Allocate<uint32_t>(
                                                       kLateRefusalFlags, MemoryKind::kPinned));
  std::fill_n(guests->late_refusals_.data(), kLateRefusalFlags, 0);
  return guests;
}

void Guests::Close() {
  const MutexLock lock(mutex_);
  is_closed_ = true;
  while (visitors_ > 0) has_left_.Wait(mutex_);
  const OnLane lane(Lane::kCopies);
  handlers_.clear();
  // Steps may yet raise the flags.
  context_.runtime.context().batcher.AwaitRunningWork();
  late_refusals_ = {};
}

bool Guests::is_closed() {
  const MutexLock lock(mutex_);
  return is_closed_;
}

absl::Status Guests::Visit(absl::FunctionRef<absl::Status()> use) {
  MutexLock lock(mutex_);
  if (is_closed_) return absl::UnavailableError("the server has been stopped");
  ++visitors_;
  lock.Unlock();
  absl::Status status;
  {
    const ThreadLoan loan(context_.runtime.device());
    const OnLane lane(Lane::kCopies);
    status = use();
  }
  lock.Lock();
  if (--visitors_ == 0 && is_closed_) has_left_.NotifyAll();
  return status;
}

GuestLine::~GuestLine() {
  const auto drop = [this] {
    MutexLock lock(guests_->mutex_);
    auto& all = guests_->handlers_;
    const auto own =
        std::ranges::find_if(all, [this](auto& each) { return each.get() == handler_; });
    // Dropped without the lock, since that may wait for the device.
    const std::shared_ptr<GuestHandler> handler = std::move(*own);
    all.erase(own);
    lock.Unlock();
    return absl::OkStatus();
  };
  if (handler_ != nullptr) guests_->Visit(drop).IgnoreError();
}

int64_t GuestLine::Call(const v1::SameHostRequest& request, std::span<const Lent> buffers,
                        std::optional<void*> stream, v1::SameHostReply& reply) {
  int64_t held_bytes = 0;
  reply.mutable_outcome();
  const absl::Status status = guests_->Visit([&] {
    if (handler_ == nullptr) {
      auto handler =
          std::make_shared<GuestHandler>(guests_->context_, guests_->late_refusals_.data());
      const MutexLock lock(guests_->mutex_);
      handler_ = guests_->handlers_.emplace_back(std::move(handler)).get();
    }
    HASHERY_RETURN_IF_ERROR(handler_->Answer(request, buffers, stream, reply));
    held_bytes = handler_->held_bytes();
    return absl::OkStatus();
  });
  if (!status.ok()) {
    reply.Clear();
    WriteFailure(status, *reply.mutable_outcome());
  }
  return held_bytes;
}

absl::Status GuestLine::Fetch(int64_t offset, const Lent& to) {
  return guests_->Visit([&] {
    return handler_ ? handler_->Fetch(offset, to) : InvalidArgument("the line has had no call");
  });
}

}  // namespace hashery
