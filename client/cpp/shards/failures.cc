#include "client/cpp/shards/failures.h"

#include <string>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cpp/retry/receipts.h"
#include "client/cpp/retry/retrier.h"
#include "client/cpp/shard_errors.h"
#include "client/cpp/tensors.h"

namespace hashery {
namespace {

constexpr absl::string_view kShardsAppliedPayload = "hashery.v1/shards-applied";
constexpr absl::string_view kShardsInDoubtPayload = "hashery.v1/shards-in-doubt";

std::vector<int> ShardsIn(const absl::Status& status, absl::string_view payload) {
  const std::string list(status.GetPayload(payload).value_or(absl::Cord()));
  std::vector<int> shards;
  for (const absl::string_view number : absl::StrSplit(list, ',')) {
    if (int shard = 0; absl::SimpleAtoi(number, &shard)) shards.push_back(shard);
  }
  return shards;
}

bool MayHaveApplied(const absl::Status& failure) {
  // These codes are no refusal: they also stand for a reply that went wrong.
  return absl::IsInternal(failure) || absl::IsUnknown(failure) || absl::IsCancelled(failure) ||
         internal::IsOutcomeUnknown(failure) || ElementsApplied(failure) > 0;
}

// Such as "shards 0, 2 applied their parts".
std::string PartsText(const std::vector<int>& shards, absl::string_view verb) {
  const bool is_one = shards.size() == 1;
  return absl::StrCat(is_one ? "shard " : "shards ", absl::StrJoin(shards, ", "), " ", verb,
                      is_one ? " its part" : " their parts");
}

}  // namespace

std::vector<int> ShardsApplied(const absl::Status& status) {
  return ShardsIn(status, kShardsAppliedPayload);
}

std::vector<int> ShardsInDoubt(const absl::Status& status) {
  return ShardsIn(status, kShardsInDoubtPayload);
}

namespace internal {

absl::Status WithShardOutcomes(const absl::Status& failure, std::span<const PartStatus> parts) {
  std::vector<int> applied;
  std::vector<int> in_doubt;
  for (const auto& [shard, status] : parts) {
    if (status.ok()) applied.push_back(shard);
    if (MayHaveApplied(status)) in_doubt.push_back(shard);
  }
  std::string text(failure.message());
  if (!applied.empty()) absl::StrAppend(&text, "; ", PartsText(applied, "applied"));
  if (!in_doubt.empty()) absl::StrAppend(&text, "; ", PartsText(in_doubt, "may have applied"));
  if (applied.empty() && in_doubt.empty()) text += "; no shard applied its part";
  absl::Status explained(failure.code(), text);
  explained.SetPayload(kShardsAppliedPayload, absl::Cord(absl::StrJoin(applied, ",")));
  explained.SetPayload(kShardsInDoubtPayload, absl::Cord(absl::StrJoin(in_doubt, ",")));
  return explained;
}

absl::Status OutcomeOfAll(std::span<const PartStatus> parts) {
  absl::Status failure;
  bool has_begun = false;
  for (const PartStatus& part : parts) {
    KeepGravest(part.status, failure);
    has_begun = has_begun || part.status.ok() || MayHaveApplied(part.status);
  }
  if (failure.ok()) return failure;
  return WithShardOutcomes(has_begun ? WithAdvice(failure, "run it again to finish") : failure,
                           parts);
}

}  // namespace internal
}  // namespace hashery
