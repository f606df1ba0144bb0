#include "client/cpp/calls/totals.h"

#include <algorithm>
#include <limits>
#include <string>

#include "absl/strings/str_join.h"
#include "client/cpp/shards/routing.h"
#include "google/protobuf/reflection.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using Traits = v1::FieldTraits;
using Replies = std::vector<const Message*>;

// The total of an int64 or a bool.
int64_t TotalNumber(const Replies& replies, const FieldDescriptor* field) {
  const Reflection& reflection = *replies.front()->GetReflection();
  const Traits::Total rule = TraitsOf(*field).total();
  const auto count = static_cast<int>(replies.size());
  int64_t total = 0;
  for (int i = 0; i < count; ++i) {
    const int64_t value = field->type() == FieldDescriptor::TYPE_BOOL
                              ? static_cast<int64_t>(reflection.GetBool(*replies[i], field))
                              : reflection.GetInt64(*replies[i], field);
    if (rule == Traits::SUM_OF_LIMITS && value == 0) return 0;
    if (rule == Traits::END_ROW) {
      total = std::max(total, GlobalRow(value - 1, i, count) + 1);
    } else if (rule == Traits::HIGHEST) {
      total = std::max(total, value);
    } else if (rule == Traits::LOWEST) {
      total = i == 0 ? value : std::min(total, value);
    } else if (__builtin_add_overflow(total, value, &total)) {
      return std::numeric_limits<int64_t>::max();
    }
  }
  return total;
}

std::vector<int64_t> SumsOfEntries(const Replies& replies, const FieldDescriptor* field) {
  std::vector<int64_t> sums;
  for (const Message* reply : replies) {
    const auto entries = reply->GetReflection()->GetRepeatedFieldRef<int64_t>(*reply, field);
    sums.resize(std::max<size_t>(sums.size(), entries.size()));
    for (int i = 0; i < entries.size(); ++i) sums[i] += entries.Get(i);
  }
  return sums;
}

double MeanByCapacity(const Replies& replies, const FieldDescriptor* field) {
  const Reflection& reflection = *replies.front()->GetReflection();
  const FieldDescriptor* capacity = field->containing_type()->FindFieldByName("capacity");
  double sum = 0;
  for (const Message* reply : replies) {
    sum += reflection.GetDouble(*reply, field) *
           static_cast<double>(reflection.GetInt64(*reply, capacity));
  }
  return sum / static_cast<double>(std::max<int64_t>(TotalNumber(replies, capacity), 1));
}

std::string DistinctTexts(const Replies& replies, const FieldDescriptor* field) {
  std::vector<std::string> texts;
  for (const Message* reply : replies) {
    const std::string text = reply->GetReflection()->GetString(*reply, field);
    if (!text.empty() && std::ranges::count(texts, text) == 0) texts.push_back(text);
  }
  return absl::StrJoin(texts, ", ");
}

// Sets each field of `total` that declares how, also in the messages inside it.
// NOLINTNEXTLINE(misc-no-recursion): no message of the protocol holds its own type.
void SetTotals(const Replies& replies, Message& total) {
  const Reflection& reflection = *total.GetReflection();
  for (int i = 0; i < total.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = total.GetDescriptor()->field(i);
    const Traits& traits = TraitsOf(*field);
    if (field->message_type() != nullptr) {
      const bool is_tensor = traits.layout() != Traits::LAYOUT_UNSPECIFIED;
      if (is_tensor || field->is_repeated() || !reflection.HasField(total, field)) continue;
      Replies inner;
      for (const Message* reply : replies) inner.push_back(&reflection.GetMessage(*reply, field));
      SetTotals(inner, *reflection.MutableMessage(&total, field));
    } else if (traits.total() == Traits::TOTAL_UNSPECIFIED) {
      continue;
    } else if (traits.total() == Traits::DISTINCT) {
      reflection.SetString(&total, field, DistinctTexts(replies, field));
    } else if (traits.total() == Traits::MEAN_BY_CAPACITY) {
      reflection.SetDouble(&total, field, MeanByCapacity(replies, field));
    } else if (field->is_repeated()) {
      reflection.GetMutableRepeatedFieldRef<int64_t>(&total, field)
          .CopyFrom(SumsOfEntries(replies, field));
    } else if (field->type() == FieldDescriptor::TYPE_BOOL) {
      reflection.SetBool(&total, field, TotalNumber(replies, field) != 0);
    } else {
      reflection.SetInt64(&total, field, TotalNumber(replies, field));
    }
  }
}

}  // namespace

void TotalIntoFirst(std::span<Answer> answers) {
  // One total may depend on another field, so the first reply is read from a copy.
  v1::Outcome first = answers.front().outcome;
  Replies replies = {&ReplyIn(first)};
  for (Answer& answer : answers.subspan(1)) replies.push_back(&ReplyIn(answer.outcome));
  Message& total = ReplyIn(answers.front().outcome);
  SetTotals(replies, total);
  if (total.GetDescriptor() != v1::Session::descriptor()) return;
  // What identifies one shard means nothing for the whole table.
  auto& session = static_cast<v1::Session&>(total);
  session.set_id(session.table().shard().table_id());
  session.clear_receipt();
  if (session.has_table()) session.mutable_table()->clear_shard();
}

SessionInfo TotalOf(const std::vector<SessionInfo>& shards) {
  std::vector<Answer> answers(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    ToProto(shards[i], answers[i].outcome.mutable_get_session());
  }
  TotalIntoFirst(answers);
  // Each description came from such a message, so this cannot fail.
  SessionInfo whole = *FromProto(answers.front().outcome.get_session());
  for (const SessionInfo& shard : shards) {
    if (shard.kind != SessionKind::kTable) continue;
    std::erase_if(whole.table.columns, [&](const ColumnSpec& column) {
      const absl::StatusOr<int> own = shard.table.FindColumn(column.name);
      return !own.ok() || shard.table.columns[*own].type != column.type;
    });
  }
  return whole;
}

}  // namespace hashery::internal
