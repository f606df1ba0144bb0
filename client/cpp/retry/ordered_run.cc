#include "client/cpp/retry/ordered_run.h"

#include <set>
#include <utility>

#include "client/cpp/calls/splitting.h"
#include "engine/core/internal/names.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

absl::StatusOr<Answer> WithoutLaterValues(const Request& request, absl::StatusOr<Answer> answer) {
  const std::string cause = absl::StrCat("the connection was lost while a later write to ",
                                         Quoted(request.session()), " was in flight");
  if (absl::IsAborted(answer.status())) {
    return absl::AbortedError(
        absl::StrCat(cause, "; that write was applied, and this one was not"));
  }
  if (!answer.ok()) return answer;
  if (request.effect() != Effect::kWrite) {
    return absl::UnavailableError(
        absl::StrCat(cause, "; the read cannot be repeated, since it might see that write"));
  }
  const Declaration& declared = request.declared();
  const bool is_also_read = declared.makes_write != nullptr;
  if (!is_also_read && !request.reads_after_writing()) return answer;
  return WithElementsApplied(
      absl::UnavailableError(
          absl::StrCat(cause, "; the ", declared.request->name(), " was applied, but its ",
                       is_also_read ? "values" : declared.prevents_split->name(), " are lost")),
      request.length());
}

}  // namespace

OrderedRun::OrderedRun(std::span<Request> requests, const RequestId& first_id, bool is_chain)
    : requests_(requests), first_id_(first_id), is_chain_(is_chain), histories_(requests.size()) {}

void OrderedRun::Prepare() {
  for (size_t i = settled_; i < requests_.size(); ++i) {
    requests_[i].operation.set_after_success(is_chain_ && i > settled_);
    requests_[i].WriteExpectations();
    SetId(i);
  }
}

void OrderedRun::NoteLoss() {
  std::set<absl::string_view> written_later;
  for (size_t i = requests_.size(); i-- > settled_;) {
    Request& request = requests_[i];
    if (!request.was_sent) continue;
    histories_[i] = {.is_repeat = true,
                     .may_be_overtaken = written_later.contains(request.session())};
    if (request.effect() == Effect::kWrite) written_later.insert(request.session());
  }
}

absl::StatusOr<Answer> OrderedRun::Settle(absl::StatusOr<Answer> answer) {
  if (histories_[settled_].may_be_overtaken) {
    answer = WithoutLaterValues(requests_[settled_], std::move(answer));
  }
  settled_ = is_chain_ && !answer.ok() ? requests_.size() : settled_ + 1;
  // If the next is yet to be sent, it lets the server drop the results before it.
  if (settled_ < requests_.size()) SetId(settled_);
  return answer;
}

void OrderedRun::SetId(size_t index) {
  const auto fields = RequestIdsIn(requests_[index].operation);
  if (fields.empty()) return;
  ToProto(RequestId{.client = first_id_.client,
                    .sequence = first_id_.sequence + index,
                    .oldest_pending = first_id_.sequence + settled_,
                    .in_order = true},
          fields.front());
}

}  // namespace hashery::internal
