#include "client/cpp/calls/splitting.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "client/cpp/calls/hold.h"
#include "client/cpp/calls/sessions.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/limits.h"
#include "proto/convert.h"

namespace hashery {
namespace internal {
namespace {

// Of a request and its reply together. A smaller part gains less than a call costs.
constexpr int64_t kSmallestSpreadBytes = int64_t{2} << 20;
// Several parts of this size are in flight at once, and their results fit the window in which the
// server knows a repeat.
constexpr int64_t kLargestPartBytes = int64_t{16} << 20;
constexpr absl::string_view kAppliedPayload = "hashery.v1/elements-applied";

int64_t FramingBytes(const Request& request) {
  return static_cast<int64_t>(request.operation.ByteSizeLong()) +
         kTensorMargin * std::ssize(request.tensors);
}

bool CanSplit(Request& request) {
  return request.reply_widths && (request.effect() != Effect::kWrite || request.allow_split) &&
         request.length() > 1 && request.tensor_bytes() >= request.length();
}

// Refuses a request if the server would.
absl::Status CheckWholeSize(const Connection& connection, Request& request) {
  const int64_t bytes =
      request.tensor_bytes() + static_cast<int64_t>(request.operation.ByteSizeLong());
  const Transport& transport = connection.transport();
  if (bytes <= transport.max_message_bytes()) return absl::OkStatus();
  // The server may have been restarted with a higher limit.
  HASHERY_RETURN_IF_ERROR(connection.GetServerInfo().status());
  if (bytes <= transport.max_message_bytes()) return absl::OkStatus();
  const bool could_split = request.effect() == Effect::kWrite && !request.is_insert_with_columns();
  return ResourceExhausted("the request holds ", FormatByteSize(bytes),
                           ", more than the server's --max-message-size limit of ",
                           FormatByteSize(transport.max_message_bytes()), "; send it in parts",
                           could_split ? ", or set allow_split" : "");
}

// The most elements that one part can take.
int64_t LongestPart(const Connection& connection, const Request& request) {
  const int64_t limit = std::min(connection.transport().max_message_bytes(), kLargestPartBytes);
  int64_t reply_width = 0;
  for (const int64_t width : *request.reply_widths) reply_width += width;
  const int64_t request_width = request.tensor_bytes() / request.length();
  const int64_t reply_room = limit - kTensorMargin * std::ssize(*request.reply_widths);
  return std::max<int64_t>(std::min((limit - FramingBytes(request)) / request_width,
                                    reply_room / std::max<int64_t>(reply_width, 1)),
                           1);
}

Request PartOf(const Request& whole, int64_t first, int64_t count) {
  Request part = whole;
  count = std::min(count, whole.length() - first);
  const std::vector<v1::Tensor*> fields = TensorsOf(part.operation);
  for (size_t i = 0; i < fields.size(); ++i) {
    TensorView& tensor = part.tensors[i];
    const int64_t width = std::ssize(tensor.data) / whole.length();
    tensor.data = tensor.data.subspan(first * width, count * width);
    tensor.type.shape.front() = count;
    ToProto(tensor.type, fields[i]);
  }
  part.ExpectReply(*whole.reply_widths);
  // Raised any sooner, it would shut out the later parts' rows.
  if (part.operation.has_import_rows() && first + count < whole.length()) {
    part.operation.mutable_import_rows()->clear_end_row();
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

void AddCounts(const v1::Outcome& part, v1::Outcome& total) {
  if (part.has_insert_points()) {
    const v1::InsertPointsResponse& more = part.insert_points();
    v1::InsertPointsResponse& sum = *total.mutable_insert_points();
    sum.set_points_kept(sum.points_kept() + more.points_kept());
    sum.set_new_voxels(sum.new_voxels() + more.new_voxels());
    sum.set_non_finite_points(sum.non_finite_points() + more.non_finite_points());
    sum.set_out_of_range_points(sum.out_of_range_points() + more.out_of_range_points());
    sum.set_non_finite_values(sum.non_finite_values() + more.non_finite_values());
  } else if (part.has_erase_voxels()) {
    total.mutable_erase_voxels()->set_count(total.erase_voxels().count() +
                                            part.erase_voxels().count());
  }
}

absl::StatusOr<Answer> Join(const Transport& transport, const Request& whole,
                            std::vector<Answer> parts) {
  Answer& first = parts.front();
  for (const Answer& part : std::span(parts).subspan(1)) {
    if (part.tensors.size() != first.tensors.size()) return PartsDiffer();
    AddCounts(part.outcome, first.outcome);
  }
  for (size_t i = 0; i < first.tensors.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(first.tensors[i], JoinTensor(transport, whole, parts, i));
  }
  return std::move(first);
}

absl::StatusOr<std::vector<Answer>> ReadParts(const Connection& connection, const Request& whole,
                                              int64_t part_length) {
  const Transport& transport = connection.transport();
  const bool is_grpc = transport.kind() == TransportKind::kGrpc;
  const std::vector<int64_t>& widths = *whole.reply_widths;
  // Each part's reply is read straight into its place in these.
  std::vector<std::shared_ptr<std::byte>> results(is_grpc && !whole.gpu ? widths.size() : 0);
  for (size_t i = 0; i < results.size(); ++i) {
    HASHERY_ASSIGN_OR_RETURN(results[i], transport.private_memory().TakePrivate(
                                             std::max<int64_t>(whole.length() * widths[i], 1)));
  }
  const int channels = is_grpc ? connection.options().channels : 1;
  const int64_t count = (whole.length() + part_length - 1) / part_length;
  std::vector<Answer> parts(count);
  std::vector<absl::Status> statuses(count);
  std::atomic<bool> has_failed = false;
  transport.workers().ForEach(count, channels, [&](int64_t number) {
    if (has_failed) return;
    const int64_t first = number * part_length;
    Request part = PartOf(whole, first, part_length);
    part.channel = static_cast<int>(number % channels);
    for (size_t i = 0; i < results.size(); ++i) {
      part.places.push_back(
          {{results[i], results[i].get() + first * widths[i]}, part.length() * widths[i]});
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
          answer.status(), absl::StrCat("the ", part.length(), " elements from ", first, " on"));
    }
  });
  absl::Status failure;
  for (const absl::Status& status : statuses) KeepGravest(status, failure);
  HASHERY_RETURN_IF_ERROR(failure);
  return parts;
}

bool HaveOneHistory(const std::vector<Answer>& parts) {
  const std::string first = parts.front().receipt();
  return std::ranges::all_of(
      parts, [&](const Answer& part) { return HistoryOf(part.receipt()) == HistoryOf(first); });
}

// A read seldom meets a rename, so it pays for a hold only once its parts came from two sessions.
absl::StatusOr<Answer> ReadInParts(const Connection& connection, Request whole,
                                   int64_t part_length) {
  const bool is_pinned = whole.expectation.session_id != 0;
  std::optional<Hold> hold;
  for (int starts = 0; starts < kMostFreshStarts; ++starts) {
    if (starts > 0 && !is_pinned) {
      HASHERY_ASSIGN_OR_RETURN(hold, Hold::Take(connection, whole.session()));
      whole.expectation.session_id = hold->session().id;
    }
    absl::StatusOr<std::vector<Answer>> parts = ReadParts(connection, whole, part_length);
    if (absl::IsAborted(parts.status()) && hold && !hold->keeps_session()) continue;
    HASHERY_RETURN_IF_ERROR(parts.status());
    if (HaveOneHistory(*parts)) return Join(connection.transport(), whole, *std::move(parts));
  }
  return absl::AbortedError(absl::StrCat(Quoted(whole.session()), " was replaced during each of ",
                                         kMostFreshStarts, " reads"));
}

// Adds the answers of the parts that were applied.
absl::Status WriteParts(const Connection& connection, const Request& whole, int64_t part_length,
                        std::vector<Answer>& answers) {
  absl::Status failure;
  for (int64_t first = 0; first < whole.length() && failure.ok();) {
    std::vector<Request> parts;
    for (; first < whole.length() && std::ssize(parts) < kMostInOrder; first += part_length) {
      parts.push_back(PartOf(whole, first, part_length));
    }
    connection.RunInOrder(parts, /*is_chain=*/true, [&](absl::StatusOr<Answer> answer) {
      failure = answer.status();
      if (answer.ok()) answers.push_back(*std::move(answer));
    });
  }
  return failure;
}

// Every part goes to the session that has the name at the start.
absl::StatusOr<Answer> WriteInParts(const Connection& connection, Request whole,
                                    int64_t part_length) {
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
    failure = WriteParts(connection, whole, part_length, answers);
    if (!absl::IsAborted(failure) || !answers.empty()) break;
  }
  const int64_t applied = std::min(std::ssize(answers) * part_length, whole.length());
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

bool FitsInOneMessage(const Connection& connection, const Request& request) {
  const int64_t limit = connection.transport().max_message_bytes();
  return request.tensor_bytes() + FramingBytes(request) <= limit && request.reply_bytes <= limit &&
         request.length() <= kMaxElements;
}

absl::Status CheckSize(const Connection& connection, Request& request) {
  if (connection.transport().max_message_bytes() == 0 || FitsInOneMessage(connection, request)) {
    return absl::OkStatus();
  }
  if (!CanSplit(request)) return CheckWholeSize(connection, request);
  if (!request.is_insert_with_columns()) return absl::OkStatus();
  return InvalidArgument(
      "return_columns: this insert is over the server's size limit, and in parts it would return "
      "values that later parts change; leave return_columns out and call Find afterwards");
}

absl::StatusOr<Answer> Execute(const Connection& connection, Request& request) {
  // A shard that was down at Connect has yet to tell its limit.
  if (connection.transport().max_message_bytes() == 0) {
    HASHERY_RETURN_IF_ERROR(connection.GetServerInfo().status());
  }
  const bool is_write = request.effect() == Effect::kWrite;
  const bool fits = FitsInOneMessage(connection, request);
  int64_t spread = 1;
  if (!is_write && !request.gpu && connection.transport().kind() == TransportKind::kGrpc) {
    spread =
        std::clamp<int64_t>((request.tensor_bytes() + request.reply_bytes) / kSmallestSpreadBytes,
                            1, connection.options().channels);
  }
  if (!fits) HASHERY_RETURN_IF_ERROR(CheckSize(connection, request));
  if ((fits && spread == 1) || !CanSplit(request)) return connection.Run(request);

  const int64_t length = request.length();
  for (const TensorView& tensor : request.tensors) {
    if (tensor.length() == length) continue;
    return InvalidArgument("got ", request.tensors.front().type.ToString(), " and ",
                           tensor.type.ToString(), ", expected tensors of the same length");
  }
  // Parts of equal length, as many for each channel.
  const int64_t longest = LongestPart(connection, request);
  const int64_t count = ((length + longest - 1) / longest + spread - 1) / spread * spread;
  const int64_t part_length = (length + count - 1) / count;
  return is_write ? WriteInParts(connection, request, part_length)
                  : ReadInParts(connection, request, part_length);
}

}  // namespace internal

int64_t ElementsApplied(const absl::Status& status) {
  const auto payload = status.GetPayload(internal::kAppliedPayload);
  int64_t applied = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &applied) ? applied : 0;
}

}  // namespace hashery
