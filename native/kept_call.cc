#include "native/kept_call.h"

#include <algorithm>
#include <climits>
#include <string>
#include <type_traits>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/status.h"
#include "google/protobuf/arena.h"
#include "proto/convert.h"
#include "proto/same_host_terms.h"

namespace hashery {
namespace {

// The buffers are numbered from 1, in the order of the fields.
constexpr uint64_t kVectorsBuffer = 4;

bool Parses(absl::string_view bytes, google::protobuf::MessageLite& message) {
  return bytes.size() <= INT_MAX &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

void Show(absl::string_view receipt, v1::Expectation& expect) {
  expect.clear_receipts();
  if (receipt.find_first_not_of('\0') == absl::string_view::npos) return;
  expect.add_receipts()->assign(receipt.data(), receipt.size());
}

template <typename Replies>
void CopyReceipts(const Replies& replies, char* to) {
  for (const auto& reply : replies) {
    std::fill_n(to, KeptCall::kReceiptBytes, '\0');
    reply.receipt().copy(to, KeptCall::kReceiptBytes);
    to += KeptCall::kReceiptBytes;
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<KeptCall>> KeptCall::Parse(absl::string_view request,
                                                          std::span<const int64_t> widths) {
  std::unique_ptr<KeptCall> call(new KeptCall);
  call->widths_.assign(widths.begin(), widths.end());
  const bool is_parsed = Parses(request, call->request_);
  v1::Operation& operation = *call->request_.mutable_operation();
  const int entries = operation.pool_many().pools_size() + operation.update_many().updates_size();
  if (!is_parsed || entries == 0 || entries != std::ssize(widths)) {
    return InvalidArgument("expected an encoded pool_many or update_many, and a width for each ",
                           "of its entries");
  }
  for (int i = 0; i < entries; ++i) {
    HASHERY_RETURN_IF_ERROR(
        operation.has_pool_many()
            ? call->AddEntry(*operation.mutable_pool_many()->mutable_pools(i))
            : call->AddEntry(*operation.mutable_update_many()->mutable_updates(i)));
  }
  return call;
}

template <typename Entry>
absl::Status KeptCall::AddEntry(Entry& entry) {
  const size_t keys = expectations_.size();
  const size_t bags = widths_.size() + keys;
  expectations_.push_back(entry.mutable_expect());
  HASHERY_RETURN_IF_ERROR(AddList(kKeys, {entry.mutable_keys(), keys}));
  if (entry.has_row_splits()) {
    HASHERY_RETURN_IF_ERROR(AddList(kRowSplits, {entry.mutable_row_splits(), bags, 1}));
  }
  if (entry.has_weights()) {
    HASHERY_RETURN_IF_ERROR(AddList(kWeights, {entry.mutable_weights(), keys}));
  }
  if constexpr (std::is_same_v<Entry, v1::UpdateRequest>) {
    HASHERY_RETURN_IF_ERROR(AddList(kVectors, {entry.mutable_gradients(), bags}));
  }
  return absl::OkStatus();
}

absl::Status KeptCall::AddList(Field field, List list) {
  if (list.tensor->shape().empty()) return InvalidArgument("a list must have an axis");
  list.tensor->set_shape(0, 1);
  HASHERY_ASSIGN_OR_RETURN(const TensorType one, TypeOf(*list.tensor));
  HASHERY_ASSIGN_OR_RETURN(list.element_bytes, one.CheckedBytes());
  lists_.at(field).push_back(list);
  return absl::OkStatus();
}

absl::Status KeptCall::SetRule(absl::string_view rule, double gradient_scale) {
  v1::UpdateRule parsed;
  if (!request_.operation().has_update_many() || !Parses(rule, parsed)) {
    return InvalidArgument("expected an update and an encoded UpdateRule");
  }
  for (auto& update : *request_.mutable_operation()->mutable_update_many()->mutable_updates()) {
    *update.mutable_rule() = parsed;
    update.set_gradient_scale(gradient_scale);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> KeptCall::Run(InProcessLine& line, const Arguments& arguments) {
  HASHERY_RETURN_IF_ERROR(PlaceLists(arguments));
  for (size_t i = 0; i < expectations_.size(); ++i) {
    Show({arguments.shown_receipts + i * kReceiptBytes, kReceiptBytes}, *expectations_[i]);
  }
  google::protobuf::Arena arena(arena_block_.data(), arena_block_.size());
  v1::SameHostReply& reply = *v1::SameHostReply::default_instance().New(&arena);
  line.Call(request_, arguments.buffers, arguments.stream, reply);
  const v1::Outcome& outcome = reply.outcome();
  if (outcome.code() != 0) {
    return absl::Status(static_cast<absl::StatusCode>(outcome.code()), outcome.message());
  }
  CopyReceipts(outcome.pool_many().pools(), arguments.new_receipts);
  CopyReceipts(outcome.update_many().updates(), arguments.new_receipts);
  return AreInPlace(outcome.pool_many(), arguments.counts + widths_.size());
}

// The line checks that each list lies within its buffer.
absl::Status KeptCall::PlaceLists(const Arguments& arguments) {
  const size_t buffers = arguments.buffers.size();
  const bool has_gradients_apart = buffers == kVectors + lists_[kVectors].size();
  if (buffers < kFields || (buffers > kFields && !has_gradients_apart)) {
    return InvalidArgument("got ", buffers, " buffers, expected 3, and 1 for all the vectors or ",
                           "for each gradient");
  }
  for (size_t field = 0; field < kFields; ++field) {
    uint64_t buffer = field + 1;
    uint64_t offset = 0;
    for (const List& list : lists_.at(field)) {
      const uint64_t length = static_cast<uint64_t>(arguments.counts[list.count]) + list.extra;
      list.tensor->set_shape(0, static_cast<int64_t>(length));
      list.tensor->mutable_staged()->set_buffer(buffer);
      list.tensor->mutable_staged()->set_offset(static_cast<int64_t>(offset));
      if (field == kVectors && has_gradients_apart) {
        ++buffer;
      } else {
        offset += length * list.element_bytes;
      }
    }
  }
  if (request_.operation().has_pool_many()) {
    request_.mutable_reply_room()->set_buffer(kVectorsBuffer);
    request_.mutable_reply_room()->set_bytes(std::ssize(arguments.buffers[kVectors].bytes));
  }
  return absl::OkStatus();
}

bool KeptCall::AreInPlace(const v1::PoolManyResponse& reply, const int64_t* bag_counts) const {
  int64_t offset = 0;
  for (int i = 0; i < reply.pools_size(); ++i) {
    const v1::Tensor& values = reply.pools(i).values();
    const absl::StatusOr<TensorType> type = TypeOf(values);
    if (!type.ok() || !std::ranges::equal(type->shape, std::array{bag_counts[i], widths_[i]})) {
      return false;
    }
    if (type->bytes() == 0) continue;
    if (values.staged().buffer() != kVectorsBuffer || values.staged().offset() != offset) {
      return false;
    }
    offset += RoundUp(type->bytes(), kStagedAlignment);
  }
  return true;
}

}  // namespace hashery
