#include "engine/verbs/changes.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/device/executor.h"
#include "engine/table/row_steps.h"

namespace hashery::verbs {
namespace {

// What a copy holds: every write up to `whole`, and some up to `shown`, since a delta's later pages
// are read later. The copy is worthless if a restart takes back any of those.
struct CopyVersion {
  SessionVersion whole;
  SessionVersion shown;
};

// How far a delta has been read. A cursor is this as text.
struct Place {
  CopyVersion version;  // The one that the pages so far lead to.
  ChangeHistory::Place erased;
  int64_t next_row = 0;
  // Rows past this were added after the first page, and are left to the next delta.
  int64_t end_row = 0;

  bool has_erased_left() const { return erased.version <= version.whole.number; }
};

std::string TextOf(const SessionVersion& version) {
  return absl::StrFormat("%016x-%d", version.epoch, version.number);
}

std::string TextOf(const CopyVersion& version) {
  if (version.shown.number == version.whole.number) return TextOf(version.whole);
  return absl::StrCat(TextOf(version.whole), "~", TextOf(version.shown));
}

std::string TextOf(const Place& place) {
  if (!place.has_erased_left() && place.next_row >= place.end_row) return "";
  return absl::StrCat(TextOf(place.version), "/", place.erased.version, "/", place.erased.offset,
                      "/", place.next_row, "/", place.end_row);
}

bool Parse(absl::string_view text, int64_t& number) {
  constexpr int64_t kHighest = int64_t{1} << 62;
  return absl::SimpleAtoi(text, &number) && number >= 0 && number <= kHighest;
}

bool Parse(absl::string_view text, SessionVersion& version) {
  constexpr size_t kDigits = 2 * sizeof(version.epoch);
  return text.find('-') == kDigits &&
         absl::SimpleHexAtoi(text.substr(0, kDigits), &version.epoch) &&
         Parse(text.substr(kDigits + 1), version.number);
}

bool Parse(absl::string_view text, CopyVersion& version) {
  const std::vector<absl::string_view> words = absl::StrSplit(text, absl::MaxSplits('~', 1));
  return Parse(words.front(), version.whole) && Parse(words.back(), version.shown);
}

absl::StatusOr<std::optional<CopyVersion>> ParseSince(const std::string& text) {
  if (text.empty()) return std::nullopt;
  if (CopyVersion since; Parse(text, since)) return since;
  return InvalidArgument("since: got ", Quoted(text), ", expected the version of an earlier delta");
}

absl::StatusOr<Place> ParseCursor(const std::string& text) {
  const std::vector<absl::string_view> words = absl::StrSplit(text, absl::MaxSplits('/', 4));
  if (Place place; words.size() == 5 && Parse(words[0], place.version) &&
                   Parse(words[1], place.erased.version) && Parse(words[2], place.erased.offset) &&
                   Parse(words[3], place.next_row) && Parse(words[4], place.end_row)) {
    return place;
  }
  return InvalidArgument("cursor: got ", Quoted(text), ", expected that of the page before");
}

absl::Status StartAgain(const Batch& batch, absl::string_view cause) {
  return absl::OutOfRangeError(
      absl::StrCat("the session ", Quoted(batch.session.name()), " ", cause,
                   "; start again: drop the copy, and ask for the changes without a version"));
}

absl::Status CheckReached(const Batch& batch, const CopyVersion& version) {
  const History& history = batch.session.journal().history;
  if (history.Contains(version.whole) && history.Contains(version.shown)) return absl::OkStatus();
  if (batch.session.Expects(version.shown)) return IsBehind(batch.session.name());
  return StartAgain(batch, absl::StrCat("does not come from version ", TextOf(version),
                                        ", which a restart or a restore has taken back, or which "
                                        "is that of another session"));
}

// Where the page starts, if the session can still tell what has changed from there on.
absl::StatusOr<Place> StartOfPage(const Batch& batch, const std::optional<CopyVersion>& since,
                                  const std::string& cursor) {
  const RowStore& rows = batch.table.rows();
  if (since) HASHERY_RETURN_IF_ERROR(CheckReached(batch, *since));
  const SessionVersion& now = batch.session.journal().history.latest();
  const int64_t first_missing = (since ? since->whole : now).number + 1;
  const bool is_unchanged = since && since->whole.number == now.number;
  Place place{{now, now}, {first_missing}, 0, is_unchanged ? 0 : rows.end()};
  if (!cursor.empty()) {
    HASHERY_ASSIGN_OR_RETURN(place, ParseCursor(cursor));
    HASHERY_RETURN_IF_ERROR(CheckReached(batch, place.version));
    place.version.shown = now;
  }
  if (place.has_erased_left() && place.erased.version <= rows.history().oldest_version()) {
    return StartAgain(batch,
                      "has been cleared since that version, or has erased more keys than "
                      "it remembers");
  }
  return place;
}

// The request gives only the most, so a page shrinks to what a reply may hold.
absl::StatusOr<int64_t> KeysInPage(const Batch& batch, int64_t page_rows) {
  // Half of the 4 MiB that gRPC clients accept unless told otherwise.
  constexpr int64_t kDefaultPageBytes = int64_t{2} << 20;
  const int64_t row_bytes = BytesPerElement(batch.plan.outputs);
  int64_t most = page_rows > 0 ? std::min(page_rows, kMaxElements) : kDefaultPageBytes / row_bytes;
  const auto check = [&] {
    return batch.context.CheckReplySize(most * row_bytes, std::ssize(batch.plan.outputs) + 1);
  };
  while (most > 1 && !check().ok()) most /= 2;
  HASHERY_RETURN_IF_ERROR(check());
  return most;
}

// Leaves out the keys that have come back, since those are among the written rows.
absl::Status ListErased(Batch& batch, const std::string& keys, ListedChanges& listed) {
  const TensorType& key = batch.table.spec().key;
  const int64_t count = std::ssize(keys) / key.bytes();
  HASHERY_ASSIGN_OR_RETURN(listed.erased, AllocateOutputs(batch.context, {key}, count));
  if (count == 0) return absl::OkStatus();
  Device& device = batch.context.device;
  HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> sent, device.Allocate(std::ssize(keys)));
  device.Copy(sent.data(), keys.data(), sent.bytes());
  const absl::StatusOr<int64_t> absent =
      batch.table.CopyAbsentKeys(sent.data(), count, listed.erased->on_device(0));
  listed.erased->Download();
  // A failure would otherwise free memory that the device is using.
  HASHERY_RETURN_IF_ERROR(device.Wait());
  HASHERY_ASSIGN_OR_RETURN(listed.erased_count, absent);
  return absl::OkStatus();
}

}  // namespace

absl::Status PlanChanges(const Target& target, const ChangeQuery& query, Plan& plan) {
  if (!target.table.track_changes) {
    return absl::FailedPreconditionError(
        "the session does not track its changes; that takes track_changes when it is created");
  }
  if (query.page_rows < 0) {
    return InvalidArgument("page_rows: got ", query.page_rows, ", expected at least 0");
  }
  plan.outputs_read_by_host = plan.outputs.size();
  plan.is_open_ended = true;
  return ParseSince(query.since).status();
}

absl::StatusOr<ListedChanges> ListChanges(Batch& batch, const ChangeQuery& query,
                                          std::span<const int> columns) {
  Table& table = batch.table;
  const ChangeHistory& history = table.rows().history();
  HASHERY_ASSIGN_OR_RETURN(const std::optional<CopyVersion> since, ParseSince(query.since));
  HASHERY_ASSIGN_OR_RETURN(Place place, StartOfPage(batch, since, query.cursor));
  int64_t written_after = since ? since->whole.number : -1;
  for (const int column : columns) {
    const int64_t added = history.VersionThatAdded(table.spec().columns[column].name);
    if (added > place.version.whole.number) {
      return StartAgain(batch, "gained one of the columns while the changes were being read");
    }
    if (added > written_after) written_after = -1;
  }

  ListedChanges listed;
  HASHERY_ASSIGN_OR_RETURN(int64_t most, KeysInPage(batch, query.page_rows));
  const std::string erased = history.ReadErased(place.erased, place.version.whole.number, most);
  HASHERY_RETURN_IF_ERROR(ListErased(batch, erased, listed));
  most = std::min(most - std::ssize(erased) / table.spec().key.bytes(), table.size());

  Device& device = batch.context.device;
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> rows, device.Allocate<int64_t>(most));
  if (table.size() == 0) place.next_row = place.end_row;
  HASHERY_ASSIGN_OR_RETURN(
      batch.ends.back(),
      table.ListWrittenRows(written_after, place.next_row, place.end_row, most, rows.data()));
  // Only the count says how large the outputs are.
  HASHERY_RETURN_IF_ERROR(batch.Start());
  ForEach(
      device, batch.count(),
      table_steps::KeepLiveRows{table.rows().stored_keys(), rows.data(), batch.output<int64_t>(0)});
  listed.progress = {TextOf(place.version), TextOf(place)};
  return listed;
}

}  // namespace hashery::verbs
