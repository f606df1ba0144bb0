#include "client/cli/commands/conflicts.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "absl/hash/hash.h"
#include "client/cli/commands/batch_loader.h"
#include "client/cli/printing/value_text.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

constexpr int64_t kDigestsInMemory = int64_t{1} << 20;

bool MayConflict(const Invocation& invocation, const formats::Records& records) {
  return !invocation.has_flag("--on-conflict") && !records.columns.empty() && records.size() > 0;
}

absl::string_view EntryOf(const TensorView& tensor, int64_t position) {
  const int64_t bytes = std::ssize(tensor.data) / tensor.length();
  return {reinterpret_cast<const char*>(tensor.data.data()) + position * bytes,
          static_cast<size_t>(bytes)};
}

absl::Status Conflict(const Invocation& invocation, absl::string_view what) {
  return InvalidArgument(formats::DisplayName(invocation.files.front()), ": ", what,
                         "; pass --on-conflict replace to take the new values, or --on-conflict "
                         "keep to leave the old");
}

}  // namespace

TableConflicts::TableConflicts(const Invocation& invocation, TableHandle table)
    : invocation_(invocation), table_(std::move(table)) {}

absl::Status TableConflicts::Check(const formats::Records& records) const {
  if (!MayConflict(invocation_, records)) return absl::OkStatus();
  const std::vector<ColumnView> columns = records.column_views();
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const auto& [name, values] : columns) names.emplace_back(name);
  HASHERY_ASSIGN_OR_RETURN(const FindReply found,
                           table_.Find(records.keys.view(), {.columns = std::move(names)}));
  for (const auto& [name, values] : columns) {
    const TensorView stored = found.column(name)->view();
    for (int64_t i = 0; i < records.size(); ++i) {
      if (!found.found(i) || EntryOf(stored, i) == EntryOf(values, i)) continue;
      const bool hex = invocation_.records.hex || table_.spec().string_keys;
      return Conflict(invocation_,
                      absl::StrCat("key ",
                                   records.strings.empty() ? KeyText(records.keys.view(), i, hex)
                                                           : Quoted(records.strings[i]),
                                   " already has another value in column ", Quoted(name)));
    }
  }
  return absl::OkStatus();
}

absl::Status TableConflicts::CheckKept(const formats::Records& records,
                                       const InsertReply& reply) const {
  if (!MayConflict(invocation_, records)) return absl::OkStatus();
  const std::span<const bool> inserted = reply.inserted.values<bool>();
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < records.size(); ++i) {
    if (!inserted[i]) kept.push_back(i);
  }
  return Check(Gather(records, kept));
}

absl::Status FileConflicts::Add(const formats::Records& records) {
  if (!MayConflict(invocation_, records)) return absl::OkStatus();
  const TensorView keys = records.keys.view();
  const std::vector<ColumnView> columns = records.column_views();
  for (int64_t i = 0; i < records.size(); ++i) {
    size_t values = 0;
    for (const ColumnView& column : columns)
      values = absl::HashOf(values, EntryOf(column.values, i));
    const absl::string_view key = EntryOf(keys, i);
    const Digest digest{absl::HashOf(1, key), static_cast<uint32_t>(absl::HashOf(2, key)),
                        static_cast<uint32_t>(values), ++records_};
    buckets_[digest.key % buckets_.size()].digests.push_back(digest);
    if (records_ % kDigestsInMemory == 0) HASHERY_RETURN_IF_ERROR(WithContext(Spill(), "TMPDIR"));
  }
  return absl::OkStatus();
}

absl::Status FileConflicts::Spill() {
  if (spool_ == nullptr) {
    HASHERY_ASSIGN_OR_RETURN(spool_, formats::Spool::CreateBeside(formats::TemporaryPath()));
  }
  for (auto& [digests, spilled] : buckets_) {
    spilled.push_back({spool_->size(), digests.size()});
    HASHERY_RETURN_IF_ERROR(spool_->Append(std::as_bytes(std::span(digests))));
    digests.clear();
  }
  return absl::OkStatus();
}

absl::Status FileConflicts::Finish() {
  for (Bucket& bucket : buckets_) {
    std::vector<Digest> digests = std::move(bucket.digests);
    for (const auto& [offset, count] : bucket.spilled) {
      digests.resize(digests.size() + count);
      const std::span<Digest> read_back = std::span(digests).last(count);
      HASHERY_RETURN_IF_ERROR(WithContext(
          spool_->ReadAt(offset,
                         {reinterpret_cast<char*>(read_back.data()), read_back.size_bytes()}),
          "TMPDIR"));
    }
    std::ranges::sort(digests, {}, [](const Digest& digest) {
      return std::tuple(digest.key, digest.more_of_key, digest.record);
    });
    const auto twins = std::ranges::adjacent_find(digests, [](const Digest& a, const Digest& b) {
      return a.key == b.key && a.more_of_key == b.more_of_key && a.values != b.values;
    });
    if (twins == digests.end()) continue;
    return Conflict(invocation_, absl::StrCat("records ", twins[0].record, " and ", twins[1].record,
                                              " have the same key and different values"));
  }
  return absl::OkStatus();
}

}  // namespace hashery::cli
