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
#include "hashery/v1/same_host.pb.h"
#include "proto/operations.h"

// What goes to a transport and what comes back: a message, with its tensors' bytes beside it. Each
// transport moves those bytes in its own way.

namespace hashery::internal {

// More than a tensor's name, type and tags take in a message, or its padding in a buffer.
inline constexpr int64_t kTensorMargin = 256;

inline Effect EffectOf(v1::CallTraits::Effect declared) {
  const bool is_repeatable =
      declared == v1::CallTraits::READ || declared == v1::CallTraits::IDEMPOTENT;
  return is_repeatable ? Effect::kRepeatable : Effect::kWrite;
}

struct Answer;

struct Request {
  // Memory for a tensor of the reply that turns out to have this size.
  struct Place {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
  };

  // Checks a tensor, and describes it in `field`. Add tensors in the order of the .proto file.
  absl::Status Add(absl::string_view name, TensorView tensor, v1::Tensor* field);
  // The same for the list that divides the elements into segments, such as bags.
  absl::Status AddRowSplits(TensorView tensor, v1::Tensor* field);
  // Says that each tensor of the reply has this many bytes for each segment of the request, at
  // most. Without this, the request is never split.
  void ExpectReply(std::vector<int64_t> widths);

  // Makes it the request for one shard: names the shard, and leaves only its share of each total.
  void AimAt(const Shard& shard);

  // Puts the expectations in the operation, with the receipts as they are now, for one attempt.
  void WriteExpectations();
  // Tells the receipts how that attempt ended. Returns false if it failed only because they were
  // out of date.
  bool NoteOutcome(const absl::StatusOr<Answer>& answer) const;

  int64_t length() const { return tensors.empty() ? 0 : tensors.front().length(); }
  // Without row splits, each element is a segment.
  int64_t segments() const { return splits_at ? tensors[*splits_at].length() - 1 : length(); }
  int64_t tensor_bytes() const;
  // Refuses tensors that cannot be divided together, because their lengths differ.
  absl::Status CheckLengths();

  const Declaration& declared() const { return DeclarationOf(operation); }
  Effect effect() const { return EffectOf(EffectIn(operation)); }
  // Empty if the request names no session.
  absl::string_view session() const { return NameIn(operation); }
  // 0 if the request has none.
  int64_t end_row() const;
  // Whether it is a write whose reply also shows the state after it, as return_columns does.
  bool reads_after_writing() const;

  CUstream_st* stream = nullptr;
  bool allow_split = false;
  Expectation expectation;
  std::vector<Expectation> entry_expectations;  // A call such as FindMany has these instead.
  v1::Operation operation;
  std::vector<TensorView> tensors;
  std::optional<size_t> splits_at;  // Which of them AddRowSplits added.
  std::optional<Gpu> gpu;           // If a tensor is on one.
  bool was_sent = false;            // Set by a transport once the server may have it.

  // The expected size of the reply. If it is wrong, as when a table has been replaced by another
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
  static absl::StatusOr<Answer> From(v1::Outcome&& outcome, int number, FindStaged find_staged);

  // Empty for a reply that has none.
  absl::string_view receipt() const { return ReceiptIn(outcome); }
  // Gives what `read` makes of the answer, or an error if it took a tensor that is left out.
  template <typename Result>
  Result ReadWith(Result (*read)(Answer&)) {
    Result result = read(*this);
    if (lacks_tensor) result = absl::InternalError("the server's reply lacks a tensor");
    return result;
  }
  // These move out the tensor of one of the outcome's fields. An optional one may be empty.
  SharedTensor Take(const v1::Tensor& field);
  SharedTensor TakeOptional(const v1::Tensor& field);

  v1::Outcome outcome;
  TensorSlots slots;                  // They point into the outcome, so never copy an answer.
  std::vector<SharedTensor> tensors;  // One for each slot.
  bool lacks_tensor = false;
};

// Leaves each answer with the columns that all have, in one order, since a column may come or go
// during a call. False if they differ in another field, so that their tensors cannot be joined.
bool KeepCommonColumns(std::span<Answer> answers);

// As the deleter of a result's owner, it tells which stream may still be writing the result.
struct QueuedResult {
  void operator()(const std::byte* /*address*/) { memory.reset(); }

  std::shared_ptr<std::byte> memory;
  CUstream_st* stream;
};

// Copies a tensor to the GPU, unless it is there.
absl::Status MoveToGpu(const Gpu& gpu, SharedTensor& tensor);
// Puts a copy from `pool` in the place of a tensor that is on the GPU.
absl::Status CopyToHost(const Gpu& gpu, BufferPool& pool, TensorView& tensor);

// From the code that a server sent, on any transport.
absl::Status ServersStatus(int code, absl::string_view message);
absl::Status StatusOf(const v1::Outcome& outcome);
// Moves a scan's page out of a reply. After the last page the outcome is empty.
absl::StatusOr<v1::Outcome> PageIn(v1::SameHostReply& reply);

// The replies to one request. Destroying it cancels the rest.
template <typename Message>
class Download {
 public:
  virtual ~Download() = default;

  // Returns false at the end. It is not called again after that or an error.
  virtual absl::StatusOr<bool> Next(Message& message, Timeout timeout) = 0;
};

}  // namespace hashery::internal
