#include "client/cpp/calls/messages.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "engine/core/internal/limits.h"
#include "engine/core/status.h"
#include "proto/convert.h"
#include "proto/operations.h"

namespace hashery::internal {
namespace {

class TensorList {
 public:
  template <typename... Fields>
  std::vector<v1::Tensor*> Of(Fields*... fields) && {
    (Add(fields), ...);
    return std::move(tensors_);
  }

 private:
  void Add(v1::Tensor* tensor) {
    if (tensor != nullptr) tensors_.push_back(tensor);
  }
  void Add(v1::ColumnValues* column) { Add(column->mutable_values()); }
  void Add(v1::FindRequest* find) { Add(find->mutable_keys()); }
  void Add(v1::FindResponse* found) {
    Add(found->mutable_rows());
    Add(found->mutable_columns());
  }
  void Add(v1::RowBatch* batch) {
    if (batch == nullptr) return;
    Add(batch->mutable_rows());
    Add(batch->mutable_keys());
    Add(batch->mutable_columns());
  }
  template <typename Message>
  void Add(google::protobuf::RepeatedPtrField<Message>* messages) {
    for (Message& message : *messages) Add(&message);
  }

  std::vector<v1::Tensor*> tensors_;
};

// A field that may be left out, or null.
#define HASHERY_IF_SET(message, field) \
  ((message).has_##field() ? (message).mutable_##field() : nullptr)

std::vector<v1::Tensor*> TensorsOfVoxels(v1::VoxelBatch& voxels) {
  return TensorList().Of(voxels.mutable_rows(), voxels.mutable_coords(), voxels.mutable_counts(),
                         voxels.mutable_centroids(), voxels.mutable_times(),
                         voxels.mutable_features(), HASHERY_IF_SET(voxels, distances));
}

v1::Expectation& ExpectFieldOf(v1::Operation& operation) {
  // Reflection would show in the time of a small find.
  if (operation.has_find()) return *operation.mutable_find()->mutable_expect();
  google::protobuf::Message* request = v1::Operation::GetReflection()->MutableMessage(
      &operation, v1::Operation::descriptor()->FindFieldByNumber(operation.request_case()));
  return static_cast<v1::Expectation&>(*request->GetReflection()->MutableMessage(
      request, request->GetDescriptor()->FindFieldByName("expect")));
}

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

std::vector<v1::Tensor*> TensorsOf(v1::Operation& operation) {
  switch (operation.request_case()) {
    case v1::Operation::kFind:
      return {operation.mutable_find()->mutable_keys()};
    case v1::Operation::kInsert:
      return TensorList().Of(operation.mutable_insert()->mutable_keys(),
                             operation.mutable_insert()->mutable_columns());
    case v1::Operation::kErase:
      return {operation.mutable_erase()->mutable_keys()};
    case v1::Operation::kFindMany:
      return TensorList().Of(operation.mutable_find_many()->mutable_finds());
    case v1::Operation::kReadRows:
      return {operation.mutable_read_rows()->mutable_rows()};
    case v1::Operation::kImportRows:
      return TensorList().Of(operation.mutable_import_rows()->mutable_batch());
    case v1::Operation::kVoxelize:
      return {operation.mutable_voxelize()->mutable_points()};
    case v1::Operation::kInsertPoints:
      return {operation.mutable_insert_points()->mutable_points()};
    case v1::Operation::kFindVoxels: {
      v1::FindVoxelsRequest& find = *operation.mutable_find_voxels();
      return {find.has_cells() ? find.mutable_cells() : find.mutable_points()};
    }
    case v1::Operation::kFindNearest:
      return {operation.mutable_find_nearest()->mutable_points()};
    case v1::Operation::kEraseVoxels:
      return TensorList().Of(HASHERY_IF_SET(*operation.mutable_erase_voxels(), cells));
    default:
      return {};
  }
}

std::vector<v1::Tensor*> TensorsOf(v1::Outcome& outcome) {
  switch (outcome.reply_case()) {
    case v1::Outcome::kFind:
      return TensorList().Of(outcome.mutable_find());
    case v1::Outcome::kInsert: {
      v1::InsertResponse& done = *outcome.mutable_insert();
      return TensorList().Of(done.mutable_rows(), done.mutable_inserted(), done.mutable_columns(),
                             HASHERY_IF_SET(done, evicted));
    }
    case v1::Outcome::kErase:
      return {outcome.mutable_erase()->mutable_erased()};
    case v1::Outcome::kFindMany:
      return TensorList().Of(outcome.mutable_find_many()->mutable_finds());
    case v1::Outcome::kReadRows:
      return TensorList().Of(outcome.mutable_read_rows());
    case v1::Outcome::kVoxelize: {
      v1::VoxelizeResponse& made = *outcome.mutable_voxelize();
      return TensorList().Of(made.mutable_voxel_coords(), HASHERY_IF_SET(made, point_indices),
                             HASHERY_IF_SET(made, point_row_splits), made.mutable_batch_splits(),
                             HASHERY_IF_SET(made, voxels), HASHERY_IF_SET(made, counts),
                             HASHERY_IF_SET(made, means), HASHERY_IF_SET(made, point_voxels));
    }
    case v1::Outcome::kFindVoxels:
      return TensorsOfVoxels(*outcome.mutable_find_voxels());
    case v1::Outcome::kFindNearest:
      return TensorsOfVoxels(*outcome.mutable_find_nearest());
    case v1::Outcome::kEraseVoxels:
      return TensorList().Of(HASHERY_IF_SET(*outcome.mutable_erase_voxels(), erased));
    default:
      return {};
  }
}

#undef HASHERY_IF_SET

absl::Status Request::Add(absl::string_view name, const TensorView& tensor, v1::Tensor* field) {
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
  tensors.push_back(tensor);
  return absl::OkStatus();
}

void Request::ExpectReply(std::vector<int64_t> widths) {
  // A tensor without bytes can be of any length, and no table has that many rows.
  const int64_t elements = std::min(length(), kMaxRows);
  reply_bytes = 0;
  for (const int64_t width : widths) reply_bytes += elements * width + kTensorMargin;
  reply_widths = std::move(widths);
}

int64_t Request::tensor_bytes() const {
  int64_t bytes = 0;
  for (const TensorView& tensor : tensors) bytes += std::ssize(tensor.data);
  return bytes;
}

v1::RequestId* Request::mutable_id() {
  switch (operation.request_case()) {
    case v1::Operation::kInsert:
      return operation.mutable_insert()->mutable_request_id();
    case v1::Operation::kErase:
      return operation.mutable_erase()->mutable_request_id();
    case v1::Operation::kImportRows:
      return operation.mutable_import_rows()->mutable_request_id();
    case v1::Operation::kInsertPoints:
      return operation.mutable_insert_points()->mutable_request_id();
    case v1::Operation::kEraseVoxels:
      return operation.mutable_erase_voxels()->mutable_request_id();
    case v1::Operation::kCreateSession:
      return operation.mutable_create_session()->mutable_request_id();
    case v1::Operation::kClearSession:
      return operation.mutable_clear_session()->mutable_request_id();
    default:
      return nullptr;
  }
}

void Request::SetShard(const Shard& shard) {
  const auto set = [&](auto* request) { ToProto(shard, request->mutable_shard()); };
  if (operation.has_insert()) set(operation.mutable_insert());
  if (operation.has_find()) set(operation.mutable_find());
  if (operation.has_erase()) set(operation.mutable_erase());
  if (operation.has_read_rows()) set(operation.mutable_read_rows());
  if (operation.has_import_rows()) set(operation.mutable_import_rows());
}

void Request::WriteExpectations() {
  for (int i = 0; i < std::ssize(find_expectations); ++i) {
    find_expectations[i].WriteTo(
        *operation.mutable_find_many()->mutable_finds(i)->mutable_expect());
  }
  if (!expectation.is_empty()) expectation.WriteTo(ExpectFieldOf(operation));
}

bool Request::NoteOutcome(const absl::StatusOr<Answer>& answer) const {
  // FindMany's receipts all stay, since its error does not tell which table's were lost.
  if (!answer.ok()) return !absl::IsDataLoss(answer.status()) || expectation.NoteLoss();
  const auto& finds = answer->outcome.find_many().finds();
  for (int i = 0; i < std::ssize(find_expectations) && i < finds.size(); ++i) {
    find_expectations[i].NoteSuccess(finds[i].receipt());
  }
  if (expectation.receipts != nullptr) expectation.NoteSuccess(answer->receipt());
  return true;
}

absl::string_view Request::session() const { return SessionOf(operation).value_or(""); }

absl::StatusOr<Answer> Answer::From(v1::Outcome outcome, int number, FindStaged find_staged) {
  HASHERY_RETURN_IF_ERROR(StatusOf(outcome));
  if (outcome.reply_case() != number) {
    return absl::InternalError("the server's reply is that of another call");
  }
  Answer answer{std::move(outcome)};
  answer.fields = TensorsOf(answer.outcome);
  answer.tensors.reserve(answer.fields.size());
  for (v1::Tensor* field : answer.fields) {
    absl::StatusOr<SharedTensor> tensor = TakeBytes(*field, find_staged);
    if (!tensor.ok()) {
      return absl::InternalError(
          absl::StrCat("a tensor of the server's reply is unsound: ", tensor.status().message()));
    }
    answer.tensors.push_back(*std::move(tensor));
  }
  return answer;
}

std::string Answer::receipt() const {
  if (outcome.has_find()) return outcome.find().receipt();
  const google::protobuf::Message& reply = v1::Outcome::GetReflection()->GetMessage(
      outcome, v1::Outcome::descriptor()->FindFieldByNumber(outcome.reply_case()));
  const auto* field = reply.GetDescriptor()->FindFieldByName("receipt");
  if (field == nullptr) return {};
  return reply.GetReflection()->GetString(reply, field);
}

SharedTensor Answer::Take(const v1::Tensor& field) {
  const auto found = std::ranges::find(fields, &field);
  return found == fields.end() ? SharedTensor() : std::move(tensors[found - fields.begin()]);
}

absl::Status Answer::MoveTo(const Gpu& gpu) {
  for (SharedTensor& tensor : tensors) HASHERY_RETURN_IF_ERROR(MoveToGpu(gpu, tensor));
  return absl::OkStatus();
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
  HASHERY_ASSIGN_OR_RETURN(const Gpu gpu, Gpu::Holding(bytes, nullptr));
  HASHERY_RETURN_IF_ERROR(gpu.Copy(bytes, &row));
  HASHERY_RETURN_IF_ERROR(gpu.Wait());
  return row;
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
