#include "client/cpp/replicas/group.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/core/status.h"

namespace hashery::internal {
namespace {

std::vector<std::unique_ptr<Transport>> TransportsTo(const std::vector<std::string>& addresses,
                                                     const ConnectOptions& options,
                                                     const Credentials& credentials) {
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(addresses.size());
  for (const std::string& address : addresses) {
    transports.push_back(std::make_unique<Transport>(address, options, credentials));
  }
  return transports;
}

std::vector<Transport*> Joined(Transport& first,
                               const std::vector<std::unique_ptr<Transport>>& others) {
  std::vector<Transport*> all = {&first};
  for (const auto& other : others) all.push_back(other.get());
  return all;
}

bool NeedsPrimary(const Request& request) {
  return EffectIn(request.operation) != v1::CallTraits::READ;
}

// That of its session, or one for each entry of a call such as FindMany.
std::vector<std::string> NamesIn(const Request& request) {
  const Declaration& declared = request.declared();
  if (declared.entries == nullptr) return {std::string(request.session())};
  const google::protobuf::Message& list = RequestIn(request.operation);
  std::vector<std::string> names(list.GetReflection()->FieldSize(list, declared.entries));
  for (int i = 0; i < std::ssize(names); ++i) {
    const auto& entry = list.GetReflection()->GetRepeatedMessage(list, declared.entries, i);
    names[i] = entry.GetReflection()->GetString(entry, DeclarationOf(declared.entry_number).name);
  }
  return names;
}

// Nothing makes gRPC let go of the caller's tensors, so a call that may be left must send a copy of
// them, as one with a timeout does.
Timeout Finite(Timeout timeout) { return timeout.value_or(kLongestWait); }

}  // namespace

Group::Group(Transport& first, const std::vector<std::string>& replicas,
             const ConnectOptions& options, const Credentials& credentials)
    : replicas_(TransportsTo(replicas, options, credentials)), roster_(Joined(first, replicas_)) {}

absl::StatusOr<Answer> Group::Call(Request& request, Timeout timeout) {
  const Deadline deadline(Finite(timeout));
  absl::StatusOr<Answer> answer;
  const auto attempt = [&](int member) {
    answer = roster_.at(member).Call(request, deadline.left());
    if (answer.ok()) Note(member, request, *answer);
    return answer.status();
  };
  // These change one server's role, so they go to the address that the client was given first.
  const bool is_aimed = request.operation.has_promote() || request.operation.has_set_standby();
  HASHERY_RETURN_IF_ERROR(
      is_aimed ? attempt(0) : Route(NeedsPrimary(request), NamesIn(request), timeout, attempt));
  return answer;
}

absl::Status Group::CallInOrder(std::span<Request> requests, Timeout timeout, TakeAnswer take) {
  const bool for_primary = std::ranges::any_of(requests, NeedsPrimary);
  Names names;
  for (const Request& request : for_primary ? requests.first(0) : requests) {
    std::ranges::move(NamesIn(request), std::back_inserter(names));
  }
  // Only the caller knows which requests may go again, so this tries one server.
  HASHERY_ASSIGN_OR_RETURN(const Roster::Order order, roster_.Candidates(for_primary));
  return Visit(order.front(), for_primary, names, timeout, [&](int member) {
    size_t answered = 0;
    absl::Status turned_away;
    const auto take_or_leave = [&](absl::StatusOr<Answer> answer) {
      if (answer.ok()) Note(member, requests[answered], *answer);
      ++answered;
      const absl::Status status = roster_.Interpret(member, answer.status());
      if (!absl::IsUnavailable(status) || roster_.IsPrimary(member)) return take(std::move(answer));
      turned_away = answer.status();
      return false;
    };
    HASHERY_RETURN_IF_ERROR(
        roster_.at(member).CallInOrder(requests, Finite(timeout), take_or_leave));
    return turned_away;
  });
}

absl::Status Group::OnPrimary(Attempt attempt) {
  return Route(/*for_primary=*/true, {}, std::nullopt,
               [&](int member) { return attempt(roster_.at(member)); });
}

absl::Status Group::ProbePrimary(Timeout timeout) {
  Request request;
  request.operation.mutable_get_server_info();
  HASHERY_RETURN_IF_ERROR(Route(/*for_primary=*/true, {}, timeout, [&](int member) {
    const absl::StatusOr<Answer> answer = roster_.at(member).Call(request, timeout);
    if (answer.ok()) Note(member, request, *answer);
    return answer.status();
  }));
  // It may have said that it is a follower.
  return roster_.Candidates(/*for_primary=*/true).status();
}

absl::StatusOr<int> Group::StartReading(absl::string_view name, Timeout timeout, Attempt start) {
  int chosen = 0;
  HASHERY_RETURN_IF_ERROR(
      Route(/*for_primary=*/false, {std::string(name)}, timeout, [&](int member) {
        chosen = member;
        return start(roster_.at(member));
      }));
  return chosen;
}

absl::Status Group::Route(bool for_primary, const Names& names, Timeout timeout,
                          absl::FunctionRef<absl::Status(int)> attempt) {
  const Deadline deadline(timeout);
  HASHERY_ASSIGN_OR_RETURN(const Roster::Order order, roster_.Candidates(for_primary));
  std::string causes;
  for (const int member : order) {
    absl::Status status = Visit(member, for_primary, names, deadline.left(), attempt);
    if (!absl::IsUnavailable(status)) return status;
    absl::StrAppend(&causes, causes.empty() ? "" : "; ", status.message());
  }
  return absl::UnavailableError(causes);
}

absl::Status Group::Visit(int member, bool for_primary, const Names& names, Timeout timeout,
                          absl::FunctionRef<absl::Status(int)> attempt) {
  const auto until = for_primary ? Roster::Until::kReplaced : Roster::Until::kAnotherAnswers;
  return roster_.Attend(member, until, [&]() -> absl::Status {
    if (!for_primary && !roster_.IsPrimary(member)) {
      for (const std::string& name : names) {
        HASHERY_RETURN_IF_ERROR(RequireSeen(member, name, timeout));
      }
    }
    return attempt(member);
  });
}

absl::Status Group::RequireSeen(int follower, const std::string& name, Timeout timeout) {
  Request look;
  {
    const MutexLock lock(ForkMutex());
    const auto seen = seen_.find(name);
    if (seen == seen_.end() || seen->second.member == follower) return absl::OkStatus();
    look.operation.mutable_get_session()->set_name(name);
    ExpectationIn(look.operation).add_receipts(seen->second.receipt);
  }
  const absl::StatusOr<Answer> answer = roster_.at(follower).Call(look, timeout);
  if (answer.ok()) Note(follower, look, *answer);
  if (!absl::IsDataLoss(answer.status()) && !absl::IsNotFound(answer.status())) {
    return answer.status();
  }
  const MutexLock lock(ForkMutex());
  seen_.erase(name);
  return absl::OkStatus();
}

void Group::Note(int member, const Request& request, const Answer& answer) {
  constexpr size_t kMostNames = 4096;
  const v1::Operation& operation = request.operation;
  if (operation.has_get_server_info()) roster_.Learn(member, answer.outcome.get_server_info());
  if (operation.has_promote()) roster_.Learn(member, answer.outcome.promote());
  Names names = NamesIn(request);
  const MutexLock lock(ForkMutex());
  if (operation.has_delete_session() || operation.has_rename_session()) seen_.erase(names.front());
  if (operation.has_rename_session()) names = {operation.rename_session().new_name()};
  for (int i = 0; i < std::ssize(names); ++i) {
    const absl::string_view receipt =
        request.declared().entries != nullptr ? ReceiptIn(answer.outcome, i) : answer.receipt();
    if (receipt.empty()) continue;
    if (seen_.size() >= kMostNames) seen_.clear();
    Seen& seen = seen_[names[i]];
    if (HistoryOf(seen.receipt) != HistoryOf(receipt) || seen.receipt <= receipt) {
      seen = {std::string(receipt), member};
    }
  }
}

}  // namespace hashery::internal
