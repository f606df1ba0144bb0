#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/gpu/gpu.h"
#include "client/cpp/retry/receipts.h"
#include "client/cpp/retry/retrier.h"
#include "client/cpp/tensors.h"
#include "engine/core/shard.h"
#include "hashery/v1/pipeline.pb.h"
#include "hashery/v1/same_host.pb.h"

// What goes to a transport and what comes back: a message, with its tensors' bytes beside it. Each
// transport moves those bytes in its own way.

namespace hashery::internal {

// More than a tensor's name, type and tags take in a message, or its padding in a buffer.
inline constexpr int64_t kTensorMargin = 256;

// The tensors that a request takes from the caller, or that a reply has, in their fields' order.
std::vector<v1::Tensor*> TensorsOf(v1::Operation& operation);
std::vector<v1::Tensor*> TensorsOf(v1::Outcome& outcome);

struct Answer;

struct Request {
  // Memory for a tensor of the reply that turns out to have this size.
  struct Place {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
  };

  // Checks a tensor, and describes it in `field`. They are added in the order of TensorsOf.
  absl::Status Add(absl::string_view name, const TensorView& tensor, v1::Tensor* field);
  // Says that each tensor of the reply has this many bytes for each element of the request, at
  // most. Such a request can be split.
  void ExpectReply(std::vector<int64_t> widths);

  // Says which shard a request for keys or rows is meant for.
  void SetShard(const Shard& shard);

  // Puts the expectations in the operation, with the receipts as they are now, for one attempt.
  void WriteExpectations();
  // Tells the receipts how that attempt ended. Returns false if it failed only because they were
  // out of date.
  bool NoteOutcome(const absl::StatusOr<Answer>& answer) const;

  int64_t length() const { return tensors.empty() ? 0 : tensors.front().length(); }
  int64_t tensor_bytes() const;
  // Null unless it is a write that the server applies once, however often it is sent.
  v1::RequestId* mutable_id();
  Effect effect() { return mutable_id() != nullptr ? Effect::kWrite : Effect::kRepeatable; }
  // Empty unless it reads or writes the data of one session.
  absl::string_view session() const;
  bool starts_with_rows() const { return operation.has_read_rows() || operation.has_import_rows(); }
  bool is_insert_with_columns() const { return operation.insert().has_return_columns(); }

  CUstream_st* stream = nullptr;
  bool allow_split = false;
  Expectation expectation;
  std::vector<Expectation> find_expectations;  // In its place, for each of FindMany's finds.
  v1::Operation operation;
  std::vector<TensorView> tensors;
  std::optional<Gpu> gpu;  // If a tensor is on one.
  bool was_sent = false;   // Set by a transport once the server may have it.

  // What is expected of the reply. If it is wrong, as when a table has been replaced by another
  // with other columns, the call only takes longer or is not split.
  std::optional<std::vector<int64_t>> reply_widths;
  int64_t reply_bytes = 0;

  // For the parts of a read over gRPC.
  int channel = 0;
  std::vector<Place> places;
};

struct ScanRequest {
  v1::SameHostRequest message;  // With `scan` or `scan_voxels`.
  int64_t page_bytes = 0;       // As expected.
  Expectation expectation;
};

// A reply. A scan's page is in `read_rows` or `find_voxels`.
struct Answer {
  // Says where the bytes of a `staged` tensor are. Its type is set, and has this size.
  using FindStaged =
      absl::FunctionRef<absl::Status(const v1::Tensor::Staged&, int64_t bytes, SharedTensor&)>;

  // Gives the outcome's error, or checks that it is the reply of this number and that its tensors
  // are sound.
  static absl::StatusOr<Answer> From(v1::Outcome outcome, int number, FindStaged find_staged);

  // Empty for a reply that has none.
  std::string receipt() const;
  // Moves out the tensor of one of the outcome's fields. It is empty if the field is left out.
  SharedTensor Take(const v1::Tensor& field);
  // Copies the tensors that are on the host to the GPU.
  absl::Status MoveTo(const Gpu& gpu);

  v1::Outcome outcome;
  std::vector<v1::Tensor*> fields;
  std::vector<SharedTensor> tensors;  // One for each field.
};

// Copies a tensor to the GPU, unless it is there.
absl::Status MoveToGpu(const Gpu& gpu, SharedTensor& tensor);
// Puts a copy from `pool` in the place of a tensor that is on the GPU.
absl::Status CopyToHost(const Gpu& gpu, BufferPool& pool, TensorView& tensor);

// From the code that a server sent, on any transport.
absl::Status ServersStatus(int code, absl::string_view message);
absl::Status StatusOf(const v1::Outcome& outcome);

// The replies to one request. Destroying it cancels the rest.
template <typename Message>
class Download {
 public:
  virtual ~Download() = default;

  // Returns false at the end. It is not called again after that or an error.
  virtual absl::StatusOr<bool> Next(Message& message, Timeout timeout) = 0;
};

}  // namespace hashery::internal
