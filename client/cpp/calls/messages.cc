#include "client/cpp/calls/messages.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

absl::StatusOr<SharedTensor> TakeBytes(v1::Tensor& field, Answer::FindStaged find_staged) {
  SharedTensor tensor;
  HASHERY_ASSIGN_OR_RETURN(tensor.type, TypeOf(field));
  HASHERY_ASSIGN_OR_RETURN(const int64_t bytes, tensor.type.CheckedBytes());
  if (field.has_staged()) {
    HASHERY_RETURN_IF_ERROR(find_staged(field.staged(), bytes, tensor));
  } else {
    auto text = std::make_shared<const std::string>(std::move(*field.mutable_data()));
    tensor.data = std::as_bytes(std::span(*text));
    tensor.owner = std::move(text);
  }
  if (std::ssize(tensor.data) != bytes) return tensor.view().Validate();
  return tensor;
}

}  // namespace

absl::Status Request::Add(absl::string_view name, TensorView tensor, v1::Tensor* field) {
  HASHERY_RETURN_IF_ERROR(WithContext(tensor.Validate(), name));
  if (tensor.memory == Memory::kGpu && !(gpu && tensor.data.empty())) {
    HASHERY_ASSIGN_OR_RETURN(const Gpu holder,
                             WithContext(Gpu::Holding(tensor.data, stream), name));
    if (gpu && gpu->ordinal() != holder.ordinal()) {
      return InvalidArgument(name, ": got a tensor on GPU ", holder.ordinal(), ", expected GPU ",
                             gpu->ordinal(), " like the call's others");
    }
    gpu = holder;
  }
  ToProto(tensor.type, field);
  tensors.push_back(std::move(tensor));
  return absl::OkStatus();
}

absl::Status Request::AddRowSplits(TensorView tensor, v1::Tensor* field) {
  const auto& [dtype, shape] = tensor.type;
  if ((dtype != DType::kInt64 && dtype != DType::kInt32) || shape.size() != 1 || shape[0] < 1) {
    return InvalidArgument("row_splits: got ", tensor.type.ToString(),
                           ", expected a list of int64 or int32, with one more than the bags");
  }
  splits_at = tensors.size();
  return Add("row_splits", std::move(tensor), field);
}

void Request::ExpectReply(std::vector<int64_t> widths) {
  // A tensor without bytes can be of any length, and no table has that many rows.
  const int64_t entries = std::min(segments(), kMaxRows);
  reply_bytes = 0;
  for (const int64_t width : widths) reply_bytes += entries * width + kTensorMargin;
  reply_widths = std::move(widths);
}

int64_t Request::tensor_bytes() const {
  int64_t bytes = 0;
  for (const TensorView& tensor : tensors) bytes += std::ssize(tensor.data);
  return bytes;
}

absl::Status Request::CheckLengths() {
  const TensorSlots slots = TensorsOf(operation);
  for (size_t i = 0; i < slots.size(); ++i) {
    const TensorView& tensor = tensors[i];
    const bool is_per_segment = splits_at && slots[i].field->layout == v1::FieldTraits::PER_SEGMENT;
    if (i == splits_at || tensor.length() == (is_per_segment ? segments() : length())) continue;
    return InvalidArgument("got ", tensors.front().type.ToString(), " and ", tensor.type.ToString(),
                           ", expected tensors of the same length");
  }
  return absl::OkStatus();
}

int64_t Request::end_row() const {
  const google::protobuf::Message& request = RequestIn(operation);
  const Declaration::Field field = declared().end_row;
  return field != nullptr ? request.GetReflection()->GetInt64(request, field) : 0;
}

bool Request::reads_after_writing() const {
  const google::protobuf::Message& request = RequestIn(operation);
  const Declaration::Field field = declared().prevents_split;
  return field != nullptr && request.GetReflection()->HasField(request, field);
}

void Request::AimAt(const Shard& shard) {
  if (const Declaration::Field field = declared().shard) {
    ToProto(shard, MutableField<v1::Shard>(operation, field));
  }
  google::protobuf::Message& request = RequestIn(operation);
  for (const Declaration::Field field : declared().shares) {
    const int64_t total = request.GetReflection()->GetInt64(request, field);
    request.GetReflection()->SetInt64(&request, field, ShareOf(total, shard.index, shard.count));
  }
}

void Request::WriteExpectations() {
  for (int i = 0; i < std::ssize(entry_expectations); ++i) {
    entry_expectations[i].WriteTo(ExpectationIn(operation, i));
  }
  if (!expectation.is_empty()) expectation.WriteTo(ExpectationIn(operation));
}

bool Request::NoteOutcome(const absl::StatusOr<Answer>& answer) const {
  // The entries' receipts all stay, since the error does not tell which table's were lost.
  if (!answer.ok()) return !absl::IsDataLoss(answer.status()) || expectation.NoteLoss();
  for (int i = 0; i < std::ssize(entry_expectations); ++i) {
    entry_expectations[i].NoteSuccess(ReceiptIn(answer->outcome, i));
  }
  if (expectation.receipts != nullptr) expectation.NoteSuccess(answer->receipt());
  return true;
}

absl::StatusOr<Answer> Answer::From(v1::Outcome&& outcome, int number, FindStaged find_staged) {
  HASHERY_RETURN_IF_ERROR(StatusOf(outcome));
  if (outcome.reply_case() != number) {
    return absl::InternalError("the server's reply is that of another call");
  }
  Answer answer{std::move(outcome)};
  answer.slots = TensorsOf(answer.outcome);
  answer.tensors.reserve(answer.slots.size());
  for (const TensorSlot& slot : answer.slots) {
    absl::StatusOr<SharedTensor> tensor = TakeBytes(*slot.tensor, find_staged);
    if (!tensor.ok()) {
      return absl::InternalError(
          absl::StrCat("a tensor of the server's reply is unsound: ", tensor.status().message()));
    }
    answer.tensors.push_back(*std::move(tensor));
  }
  return answer;
}

SharedTensor Answer::Take(const v1::Tensor& field) {
  if (&field == &v1::Tensor::default_instance()) lacks_tensor = true;
  return TakeOptional(field);
}

SharedTensor Answer::TakeOptional(const v1::Tensor& field) {
  const auto* found = std::ranges::find(slots, &field, &TensorSlot::tensor);
  return found == slots.end() ? SharedTensor() : std::move(tensors[found - slots.begin()]);
}

bool KeepCommonColumns(std::span<Answer> answers) {
  const auto is_same = [](const TensorSlot& a, const TensorSlot& b) {
    return a.field == b.field &&
           (a.column() == nullptr || a.column()->name() == b.column()->name());
  };
  const auto is_like_first = [&](const Answer& answer) {
    return std::ranges::equal(answer.slots, answers.front().slots, is_same);
  };
  if (std::ranges::all_of(answers, is_like_first)) return true;
  const auto find = [&](const Answer& answer, const TensorSlot& slot) {
    return std::ranges::find_if(answer.slots, std::bind_front(is_same, slot));
  };
  TensorSlots common;
  for (const TensorSlot& slot : answers.front().slots) {
    const auto has_it = [&](const Answer& each) { return find(each, slot) != each.slots.end(); };
    if (std::ranges::all_of(answers, has_it)) {
      common.push_back(slot);
    } else if (slot.column() == nullptr) {
      return false;
    }
  }
  for (Answer& answer : answers) {
    TensorSlots slots;
    std::vector<SharedTensor> tensors;
    for (const TensorSlot& slot : common) {
      tensors.push_back(answer.Take(*slots.emplace_back(*find(answer, slot)).tensor));
    }
    answer.slots = std::move(slots);
    answer.tensors = std::move(tensors);
  }
  return true;
}

absl::Status MoveToGpu(const Gpu& gpu, SharedTensor& tensor) {
  if (std::exchange(tensor.memory, Memory::kGpu) == Memory::kGpu) return absl::OkStatus();
  if (tensor.data.empty()) {
    tensor.data = {};
    return absl::OkStatus();
  }
  HASHERY_ASSIGN_OR_RETURN(auto memory, gpu.Allocate(std::ssize(tensor.data)));
  HASHERY_RETURN_IF_ERROR(gpu.Copy(tensor.data, memory.get()));
  HASHERY_RETURN_IF_ERROR(gpu.Wait());
  tensor.data = {memory.get(), tensor.data.size()};
  tensor.owner = std::move(memory);
  return absl::OkStatus();
}

absl::Status CopyToHost(const Gpu& gpu, BufferPool& pool, TensorView& tensor) {
  HASHERY_ASSIGN_OR_RETURN(auto copy, pool.TakePrivate(std::ssize(tensor.data)));
  HASHERY_RETURN_IF_ERROR(gpu.Copy(tensor.data, copy.get()));
  HASHERY_RETURN_IF_ERROR(gpu.Wait());
  tensor.data = {copy.get(), tensor.data.size()};
  tensor.memory = Memory::kHost;
  tensor.owner = std::move(copy);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> RowAt(const SharedTensor& rows, int64_t position) {
  int64_t row = 0;
  const auto count = static_cast<int64_t>(rows.data.size() / sizeof(row));
  if (position < 0 || position >= count) {
    return absl::OutOfRangeError(
        absl::StrCat("position: got ", position, ", expected 0 or more and below ", count));
  }
  const std::span<const std::byte> bytes = rows.data.subspan(position * sizeof(row), sizeof(row));
  if (rows.memory == Memory::kHost) {
    std::memcpy(&row, bytes.data(), sizeof(row));
    return row;
  }
  const auto* queued = std::get_deleter<QueuedResult>(rows.owner);
  HASHERY_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Holding(bytes, queued ? queued->stream : nullptr));
  HASHERY_RETURN_IF_ERROR(gpu.Copy(bytes, &row));
  HASHERY_RETURN_IF_ERROR(gpu.Wait());
  return row;
}

absl::StatusOr<v1::Outcome> PageIn(v1::SameHostReply& reply) {
  HASHERY_RETURN_IF_ERROR(StatusOf(reply.outcome()));
  v1::Outcome page;
  if (reply.has_rows()) page.set_allocated_read_rows(reply.release_rows());
  if (reply.has_voxels()) page.set_allocated_find_voxels(reply.release_voxels());
  return page;
}

absl::Status ServersStatus(int code, absl::string_view message) {
  const auto given = static_cast<absl::StatusCode>(code);
  // Nobody waits for a call that this side has cancelled, so it was the server, as when it stops.
  if (given == absl::StatusCode::kCancelled)
    return absl::UnavailableError("the server cancelled the call");
  // A proxy, such as nginx, resets the streams of a server that has gone.
  if (given == absl::StatusCode::kInternal && absl::StrContains(message, "RST_STREAM")) {
    return absl::UnavailableError(message);
  }
  return {given, message};
}

absl::Status StatusOf(const v1::Outcome& outcome) {
  return ServersStatus(outcome.code(), outcome.message());
}

}  // namespace hashery::internal
