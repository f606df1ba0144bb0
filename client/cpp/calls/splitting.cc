#include "client/cpp/calls/splitting.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "client/cpp/calls/bags.h"
#include "client/cpp/calls/sessions.h"
#include "client/cpp/calls/totals.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/limits.h"
#include "proto/convert.h"

namespace hashery {
namespace internal {
namespace {

// Of a request and its reply together. A smaller part gains less than a call costs.
constexpr int64_t kSmallestSpreadBytes = int64_t{2} << 20;
constexpr absl::string_view kAppliedPayload = "hashery.v1/elements-applied";

CallSize SizeOf(const Connection& connection, const Request& request) {
  const Transport& transport = connection.transport();
  const int64_t request_margin = static_cast<int64_t>(request.operation.ByteSizeLong()) +
                                 kTensorMargin * std::ssize(request.tensors);
  const int64_t reply_margin =
      request.reply_widths ? kTensorMargin * std::ssize(*request.reply_widths) : 0;
  const bool may_spread = transport.kind() == TransportKind::kGrpc && !request.gpu &&
                          request.effect() != Effect::kWrite;
  return {.elements = request.segments(),
          .request_bytes = request.tensor_bytes(),
          .reply_bytes = request.reply_bytes - reply_margin,
          .capacity = transport.max_message_bytes() - std::max(request_margin, reply_margin),
          .connections = may_spread ? connection.options().channels : 1};
}

bool Fits(const CallSize& size) {
  return std::max(size.request_bytes, size.reply_bytes) <= size.capacity &&
         size.elements <= kMaxElements;
}

bool CanSplit(const Request& request) {
  return request.declared().traits.splits() && request.reply_widths &&
         (request.effect() != Effect::kWrite || request.allow_split) && request.segments() > 1 &&
         request.tensor_bytes() >= request.length();
}

// Refuses a request if the server would.
absl::Status CheckWholeSize(const Connection& connection, const Request& request) {
  const int64_t bytes =
      request.tensor_bytes() + static_cast<int64_t>(request.operation.ByteSizeLong());
  const Transport& transport = connection.transport();
  if (bytes <= transport.max_message_bytes()) return absl::OkStatus();
  // The server may have been restarted with a higher limit.
  HASHERY_RETURN_IF_ERROR(connection.GetServerInfo().status());
  if (bytes <= transport.max_message_bytes()) return absl::OkStatus();
  const bool could_split = request.declared().traits.splits() &&
                           request.effect() == Effect::kWrite && !request.reads_after_writing();
  return ResourceExhausted("the request holds ", FormatByteSize(bytes),
                           ", more than the server's --max-message-size limit of ",
                           FormatByteSize(transport.max_message_bytes()), "; send it in parts",
                           could_split ? ", or set allow_split" : "");
}

// Where a call is cut into parts, which is only ever between segments.
struct Cuts {
  int64_t parts() const { return std::ssize(segments) - 1; }
  int64_t FirstElement(int64_t part) const {
    return row_splits.empty() ? segments[part] : row_splits[segments[part]];
  }

  std::vector<int64_t> row_splits;  // Empty if each element is a segment.
  std::vector<int64_t> segments;    // The first of each part, and then the end.
};

absl::StatusOr<Cuts> CutInto(int64_t parts, const Request& whole, BufferPool& pool) {
  Cuts cuts;
  if (!whole.splits_at) {
    for (int64_t part = 0; part <= parts; ++part) {
      cuts.segments.push_back(PartStart(whole.length(), parts, part));
    }
    return cuts;
  }
  TensorView splits = whole.tensors[*whole.splits_at];
  if (splits.memory == Memory::kGpu) HASHERY_RETURN_IF_ERROR(CopyToHost(*whole.gpu, pool, splits));
  HASHERY_ASSIGN_OR_RETURN(cuts.row_splits, ReadRowSplits(splits, whole.length()));
  cuts.segments = CutBetweenBags(cuts.row_splits, parts);
  return cuts;
}

TensorView RangeOf(TensorView tensor, int64_t first, int64_t end) {
  const int64_t width = std::ssize(tensor.data) / std::max<int64_t>(tensor.length(), 1);
  tensor.data = tensor.data.subspan(first * width, (end - first) * width);
  tensor.type.shape.front() = end - first;
  return tensor;
}

Request PartOf(const Request& whole, const Cuts& cuts, int64_t number) {
  const int64_t first = cuts.segments[number];
  const int64_t end = cuts.segments[number + 1];
  Request part = whole;
  const TensorSlots slots = TensorsOf(part.operation);
  for (size_t i = 0; i < slots.size(); ++i) {
    TensorView& tensor = part.tensors[i];
    if (i == whole.splits_at) {
      tensor = RowSplitsFromZero(std::span(cuts.row_splits).subspan(first, end - first + 1),
                                 tensor.type.dtype);
    } else if (slots[i].field->layout == v1::FieldTraits::PER_SEGMENT) {
      tensor = RangeOf(tensor, first, end);
    } else {
      tensor = RangeOf(tensor, cuts.FirstElement(number), cuts.FirstElement(number + 1));
    }
    ToProto(tensor.type, slots[i].tensor);
  }
  part.ExpectReply(*whole.reply_widths);
  // If an earlier part raised the table's end_row, the later parts' rows would be refused.
  if (const Declaration::Field end_row = whole.declared().end_row;
      end_row != nullptr && number + 1 < cuts.parts()) {
    google::protobuf::Message& request = RequestIn(part.operation);
    request.GetReflection()->ClearField(&request, end_row);
  }
  return part;
}

absl::Status PartsDiffer() {
  return absl::InternalError("the server's replies to the parts of one call do not go together");
}

// One tensor of all the parts' answers. Pieces that lie end to end in one buffer are not copied.
absl::StatusOr<SharedTensor> JoinTensor(const Transport& transport, const Request& whole,
                                        const std::vector<Answer>& parts, size_t index) {
  SharedTensor joined = parts.front().tensors[index];
  if (joined.type.shape.empty()) return absl::InternalError("the server's reply has a scalar");
  size_t bytes = 0;
  int64_t length = 0;
  bool is_in_place = true;
  for (const Answer& part : parts) {
    const SharedTensor& piece = part.tensors[index];
    joined.type.shape.front() = piece.length();
    if (piece.type != joined.type) return PartsDiffer();
    is_in_place = is_in_place && !piece.owner.owner_before(joined.owner) &&
                  !joined.owner.owner_before(piece.owner) &&
                  piece.data.data() == joined.data.data() + bytes;
    bytes += piece.data.size();
    length += piece.length();
  }
  joined.type.shape.front() = length;
  joined.data = {joined.data.data(), bytes};
  if (is_in_place || bytes == 0) return joined;

  const std::optional<Gpu>& gpu = whole.gpu;
  const auto size = static_cast<int64_t>(bytes);
  HASHERY_ASSIGN_OR_RETURN(
      const auto memory, gpu ? gpu->Allocate(size) : transport.private_memory().TakePrivate(size));
  std::byte* to = memory.get();
  for (const Answer& part : parts) {
    const std::span<const std::byte> piece = part.tensors[index].data;
    if (gpu) {
      HASHERY_RETURN_IF_ERROR(gpu->Copy(piece, to));
    } else {
      std::ranges::copy(piece, to);
    }
    to += piece.size();
  }
  if (gpu) HASHERY_RETURN_IF_ERROR(gpu->Wait());
  joined.data = {memory.get(), bytes};
  joined.owner = memory;
  return joined;
}

absl::StatusOr<Answer> Join(const Transport& transport, const Request& whole,
                            std::vector<Answer> parts) {
  if (!KeepCommonColumns(parts)) return PartsDiffer();
  TotalIntoFirst(parts);
  Answer& first = parts.front();
  for (size_t i = 0; i < first.tensors.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(first.tensors[i], JoinTensor(transport, whole, parts, i));
  }
  return std::move(first);
}

absl::StatusOr<std::vector<Answer>> ReadParts(const Connection& connection, const Request& whole,
                                              const Cuts& cuts) {
  const int64_t count = cuts.parts();
  const Transport& transport = connection.transport();
  const bool is_grpc = transport.kind() == TransportKind::kGrpc;
  const std::vector<int64_t>& widths = *whole.reply_widths;
  // Each part's reply is read straight into its place in these.
  std::vector<std::shared_ptr<std::byte>> results(is_grpc && !whole.gpu ? widths.size() : 0);
  for (size_t i = 0; i < results.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(results[i], transport.private_memory().TakePrivate(
                                             std::max<int64_t>(whole.segments() * widths[i], 1)));
  }
  const int channels = is_grpc ? connection.options().channels : 1;
  std::vector<Answer> parts(count);
  std::vector<absl::Status> statuses(count);
  std::atomic<bool> has_failed = false;
  transport.workers().ForEach(count, channels, [&](int64_t number) {
    if (has_failed) return;
    const int64_t first = cuts.segments[number];
    Request part = PartOf(whole, cuts, number);
    part.channel = static_cast<int>(number % channels);
    for (size_t i = 0; i < results.size(); ++i) {
      part.places.push_back(
          {{results[i], results[i].get() + first * widths[i]}, part.segments() * widths[i]});
    }
    absl::StatusOr<Answer> answer = connection.Run(part);
    if (answer.ok()) {
      parts[number] = *std::move(answer);
      return;
    }
    has_failed = true;
    statuses[number] = answer.status();
    // The server speaks of the part's shape, which the caller has never seen.
    if (absl::IsInvalidArgument(answer.status())) {
      statuses[number] = WithContext(
          answer.status(),
          absl::StrCat("the ", part.length(), " elements from ", cuts.FirstElement(number), " on"));
    }
  });
  absl::Status failure;
  for (const absl::Status& status : statuses) KeepGravest(status, failure);
  HASHERY_RETURN_IF_ERROR(failure);
  return parts;
}

bool HaveOneHistory(const std::vector<Answer>& parts) {
  const absl::string_view first = parts.front().receipt();
  return std::ranges::all_of(
      parts, [&](const Answer& part) { return HistoryOf(part.receipt()) == HistoryOf(first); });
}

// A read seldom meets a rename, so it pays for a hold only once its parts came from two sessions.
absl::StatusOr<Answer> ReadInParts(const Connection& connection, Request whole, const Cuts& cuts) {
  const bool is_pinned = whole.expectation.session_id != 0;
  std::optional<Hold> hold;
  for (int starts = 0; starts < kMostFreshStarts; ++starts) {
    if (starts > 0 && !is_pinned) {
      HASHERY_ASSIGN_OR_RETURN(hold, Hold::Take(connection, whole.session()));
      whole.expectation.session_id = hold->session().id;
    }
    absl::StatusOr<std::vector<Answer>> parts = ReadParts(connection, whole, cuts);
    if (absl::IsAborted(parts.status()) && hold && !hold->keeps_session()) continue;
    HASHERY_RETURN_IF_ERROR(parts.status());
    if (HaveOneHistory(*parts)) return Join(connection.transport(), whole, *std::move(parts));
  }
  return absl::AbortedError(absl::StrCat(Quoted(whole.session()), " was replaced during each of ",
                                         kMostFreshStarts, " reads"));
}

// Adds the answers of the parts that were applied.
absl::Status WriteParts(const Connection& connection, const Request& whole, const Cuts& cuts,
                        std::vector<Answer>& answers) {
  const int64_t count = cuts.parts();
  absl::Status failure;
  for (int64_t number = 0; number < count && failure.ok();) {
    std::vector<Request> parts;
    while (number < count && std::ssize(parts) < kMostInOrder) {
      parts.push_back(PartOf(whole, cuts, number++));
    }
    connection.RunInOrder(parts, /*is_chain=*/true, [&](absl::StatusOr<Answer> answer) {
      failure = answer.status();
      if (answer.ok()) answers.push_back(*std::move(answer));
    });
  }
  return failure;
}

// Every part goes to the session that has the name at the start.
absl::StatusOr<Answer> WriteInParts(const Connection& connection, Request whole, const Cuts& cuts) {
  Expectation by_name = whole.expectation;
  by_name.receipts = Receipts::Branch(by_name.receipts);
  std::vector<Answer> answers;
  absl::Status failure;
  for (int starts = 0; starts < kMostFreshStarts; ++starts) {
    const absl::StatusOr<SessionInfo> session = GetSession(connection, whole.session(), by_name);
    failure = session.status();
    if (!session.ok()) break;
    whole.expectation = by_name;
    whole.expectation.session_id = session->id;
    failure = WriteParts(connection, whole, cuts, answers);
    if (!absl::IsAborted(failure) || !answers.empty()) break;
  }
  const int64_t applied = cuts.FirstElement(std::ssize(answers));
  if (failure.ok()) {
    absl::StatusOr<Answer> joined = Join(connection.transport(), whole, std::move(answers));
    if (joined.ok()) return joined;
    failure = joined.status();
  }
  failure = WithContext(failure, absl::StrCat("after the first ", applied, " of ", whole.length(),
                                              " elements were applied"));
  // The loss may have taken those elements too.
  if (absl::IsDataLoss(failure) && applied > 0) return WithUnknownOutcome(failure);
  return WithElementsApplied(failure, applied);
}

}  // namespace

absl::Status WithElementsApplied(absl::Status failure, int64_t count) {
  failure.SetPayload(kAppliedPayload, absl::Cord(absl::StrCat(count)));
  return failure;
}

int64_t PartCount(const CallSize& size, int64_t spread_part_bytes) {
  const int64_t spread = std::clamp<int64_t>(
      (size.request_bytes + size.reply_bytes) / kSmallestSpreadBytes, 1, size.connections);
  if (spread == 1 && Fits(size)) return 1;
  const int64_t part_bytes =
      std::min(size.capacity, spread > 1 ? spread_part_bytes : kLargestPartBytes);
  const int64_t longest = std::max<int64_t>(
      part_bytes * size.elements / std::max(size.request_bytes, size.reply_bytes), 1);
  return std::min(RoundUp(CeilDiv(size.elements, longest), spread), size.elements);
}

bool FitsInOneMessage(const Connection& connection, const Request& request) {
  return Fits(SizeOf(connection, request));
}

absl::Status CheckSize(const Connection& connection, const Request& request) {
  if (connection.transport().max_message_bytes() == 0 || FitsInOneMessage(connection, request)) {
    return absl::OkStatus();
  }
  if (!CanSplit(request)) return CheckWholeSize(connection, request);
  if (!request.reads_after_writing()) return absl::OkStatus();
  const Declaration& declared = request.declared();
  const absl::string_view field = declared.prevents_split->name();
  return InvalidArgument(field, ": this ", declared.request->name(),
                         " is over the server's size limit, and in parts it would return values "
                         "that later parts change; leave ",
                         field, " out and call Find afterwards");
}

absl::StatusOr<Answer> Execute(const Connection& connection, Request& request) {
  if (request.tensors.empty()) return connection.Run(request);
  // A shard that was down at Connect has yet to tell its limit.
  if (connection.transport().max_message_bytes() == 0) {
    HASHERY_RETURN_IF_ERROR(connection.GetServerInfo().status());
  }
  const CallSize size = SizeOf(connection, request);
  if (!Fits(size)) HASHERY_RETURN_IF_ERROR(CheckSize(connection, request));
  const int64_t parts = CanSplit(request) ? PartCount(size) : 1;
  if (parts == 1) return connection.Run(request);
  HASHERY_RETURN_IF_ERROR(request.CheckLengths());
  HASHERY_ASSIGN_OR_RETURN(const Cuts cuts,
                           CutInto(parts, request, connection.transport().private_memory()));
  return request.effect() == Effect::kWrite ? WriteInParts(connection, request, cuts)
                                            : ReadInParts(connection, request, cuts);
}

}  // namespace internal

int64_t ElementsApplied(const absl::Status& status) {
  const auto payload = status.GetPayload(internal::kAppliedPayload);
  int64_t applied = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &applied) ? applied : 0;
}

}  // namespace hashery
