// Client::Publish. A copy records the version of its source that it holds, in the commit that
// brings it there. So a publisher keeps no state, and a copy that has missed a delta cannot go
// unnoticed.

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "client/cpp/calls/changes.h"
#include "client/cpp/client.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"

namespace hashery {
namespace {

constexpr absl::string_view kStagingSuffix = ".publishing";
// The bytes of a message that are left for names, shapes and versions.
constexpr int64_t kOverheadBytes = int64_t{128} << 10;
constexpr int64_t kPageBytes = int64_t{8} << 20;

bool MayReplace(const SessionInfo& session) {
  return session.is_copy || (session.size == 0 && !session.out_of_service);
}

// One server's copy, or that of one list of shards.
struct Copy {
  void Note(const absl::Status& status) {
    failure.Update(WithContext(status, absl::StrCat("publishing to ", client->address())));
  }

  const Client* client;
  TableSpec spec;
  std::optional<TableHandle> table;
  std::string held;  // Empty if it needs the whole table.
  bool is_frozen = false;
  int64_t most_bytes = 0;
  absl::Status failure;
};
using Copies = std::vector<Copy*>;

}  // namespace

namespace internal {

class Publisher {
 public:
  Publisher(TableHandle source, std::string name, TableSpec spec)
      : source_(std::move(source)), name_(std::move(name)), spec_(std::move(spec)) {
    for (const ColumnSpec& column : spec_.columns) row_bytes_ += column.type.bytes();
  }

  absl::Status PublishTo(const std::vector<Client>& clients) {
    std::vector<Copy> copies;
    copies.reserve(clients.size());
    std::map<std::string, Copies> by_version;
    for (const Client& client : clients) {
      Copy& copy = copies.emplace_back(Copy{&client, spec_});
      copy.Note(Look(copy));
      if (copy.failure.ok()) by_version[copy.held].push_back(&copy);
    }
    Copies need_all;
    for (const auto& [version, group] : by_version) {
      HASHERY_ASSIGN_OR_RETURN(const Copies refused,
                               version.empty() ? group : SendDelta(version, group));
      need_all.insert(need_all.end(), refused.begin(), refused.end());
    }
    absl::Status status = need_all.empty() ? absl::OkStatus() : Replace(need_all);
    for (const Copy& copy : copies) status.Update(copy.failure);
    return status;
  }

  const PublishReply& reply() const { return reply_; }

 private:
  absl::Status CheckReplaceable(const SessionInfo& found) const {
    if (found.id != source_.description().id && MayReplace(found)) return absl::OkStatus();
    return absl::AlreadyExistsError(
        absl::StrCat("table ", Quoted(name_),
                     " is there already, and is not a copy; publish under another name or to "
                     "another server, or delete it first"));
  }

  absl::Status Look(Copy& copy) const {
    HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, copy.client->Info());
    copy.most_bytes =
        std::max(server.max_message_bytes - kOverheadBytes, server.max_message_bytes / 2);
    absl::StatusOr<TableHandle> table = copy.client->OpenTable(name_, {.pin = true});
    if (absl::IsNotFound(table.status())) return absl::OkStatus();
    HASHERY_ASSIGN_OR_RETURN(copy.table, std::move(table));
    const SessionInfo& found = copy.table->description();
    HASHERY_RETURN_IF_ERROR(CheckReplaceable(found));
    copy.is_frozen = found.frozen;
    // A copy keeps these when it is replaced, so its owner can choose them by creating it empty.
    const TableSpec& own = found.table;
    copy.spec.index = own.index;
    copy.spec.durability = own.durability;
    copy.spec.memory_limit_bytes = own.memory_limit_bytes;
    copy.spec.track_changes = own.track_changes;
    for (ColumnSpec& column : copy.spec.columns) {
      const absl::StatusOr<int> number = own.FindColumn(column.name);
      if (number.ok()) column.placement = own.columns[*number].placement;
    }
    // Shards that differ have their versions listed with commas.
    if (own.key == spec_.key && own.string_keys == spec_.string_keys &&
        std::ranges::is_permutation(own.columns, spec_.columns) &&
        found.source_version.find(',') == std::string::npos) {
      copy.held = found.source_version;
    }
    return absl::OkStatus();
  }

  static int64_t MostBytes(const Copies& copies) {
    return std::ranges::min(copies, {}, &Copy::most_bytes)->most_bytes;
  }

  absl::StatusOr<RowChangeReader> Read(const std::string& since, const Copies& copies) const {
    std::vector<std::string> names(spec_.columns.size());
    std::ranges::transform(spec_.columns, names.begin(), &ColumnSpec::name);
    const int64_t page_rows = std::min(MostBytes(copies), kPageBytes) / row_bytes_;
    return source_.Changes(since, {names, std::max<int64_t>(page_rows, 1)});
  }

  static absl::Status Apply(const TableHandle& table, std::span<const RowChanges> pages,
                            const std::string& version, const std::string& base_version = "") {
    return ApplyChanges(*table.servers_, *table.opened_, pages, version, base_version);
  }

  void Count(const RowChanges& page) {
    reply_.written += page.keys.length();
    reply_.erased += page.erased.length();
  }

  // Gives kOutOfRange too for a delta that is too large for a message.
  absl::StatusOr<std::string> ReadWhole(const std::string& since, const Copies& copies,
                                        std::vector<RowChanges>& pages) const {
    HASHERY_ASSIGN_OR_RETURN(RowChangeReader reader, Read(since, copies));
    for (int64_t left = MostBytes(copies); left >= 0;) {
      HASHERY_ASSIGN_OR_RETURN(std::optional<RowChanges> page, reader.Next());
      if (!page) return reader.version();
      left -= page->keys.length() * row_bytes_ + std::ssize(page->erased.data);
      pages.push_back(*std::move(page));
    }
    return absl::OutOfRangeError("the delta is too large");
  }

  // Returns the copies that need the whole table after all.
  absl::StatusOr<Copies> SendDelta(const std::string& since, const Copies& copies) {
    std::vector<RowChanges> pages;
    const absl::StatusOr<std::string> version = ReadWhole(since, copies, pages);
    if (absl::IsOutOfRange(version.status())) return copies;
    HASHERY_ASSIGN_OR_RETURN(reply_.version, version);
    Copies refused;
    for (Copy* copy : copies) {
      if (copy->is_frozen) {
        if (!pages.empty()) refused.push_back(copy);
        continue;
      }
      // The version of a sharded copy does not show a shard that has none.
      if (*version == since && copy->client->shard_count() == 1) continue;
      const absl::Status applied = Apply(*copy->table, pages, *version, since);
      absl::IsOutOfRange(applied) ? refused.push_back(copy) : copy->Note(applied);
    }
    if (refused.size() == copies.size()) return refused;
    for (const RowChanges& page : pages) Count(page);
    return refused;
  }

  // Pinned, so that two publishers never fill one table.
  static absl::StatusOr<TableHandle> CreateStaging(const Copy& copy, const std::string& name) {
    const Client& client = *copy.client;
    // A publisher that was killed leaves it behind.
    if (const auto left = client.Describe(name); left.ok() && MayReplace(*left)) {
      HASHERY_RETURN_IF_ERROR(client.Delete(name));
    }
    HASHERY_ASSIGN_OR_RETURN(const TableHandle created, client.CreateTable(name, copy.spec));
    HASHERY_ASSIGN_OR_RETURN(TableHandle pinned, client.OpenTable(name, {.pin = true}));
    if (pinned.description().id == created.description().id) return pinned;
    return absl::AbortedError("another publisher is replacing the copy");
  }

  absl::Status Fill(RowChangeReader& reader, const Copies& copies) {
    const auto is_sound = [](const Copy* copy) { return copy->failure.ok(); };
    for (bool more = true; more && std::ranges::any_of(copies, is_sound);) {
      HASHERY_ASSIGN_OR_RETURN(const std::optional<RowChanges> page, reader.Next());
      more = page.has_value();
      if (page) Count(*page);
      // The last request has no keys, and brings the final version.
      const auto pages = page ? std::span(&*page, 1) : std::span<const RowChanges>();
      for (Copy* copy : copies) {
        if (is_sound(copy)) copy->Note(Apply(*copy->table, pages, reader.version()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status GiveName(Copy& copy) const {
    // Before it has the name, so that a view can always be refreshed.
    if (copy.is_frozen) HASHERY_RETURN_IF_ERROR(copy.table->Freeze());
    // Someone may have made or filled a table of that name while the copy was being sent.
    const absl::StatusOr<SessionInfo> found = copy.client->Describe(name_);
    if (!absl::IsNotFound(found.status())) {
      HASHERY_RETURN_IF_ERROR(found.ok() ? CheckReplaceable(*found) : found.status());
    }
    return copy.table->Rename(name_, {.replace = found.ok()});
  }

  absl::Status Replace(const Copies& copies) {
    const std::string staging =
        absl::StrCat(name_.substr(0, kMaxNameLength - kStagingSuffix.size()), kStagingSuffix);
    HASHERY_ASSIGN_OR_RETURN(RowChangeReader reader, Read("", copies));
    for (Copy* copy : copies) {
      const absl::StatusOr<TableHandle> table = CreateStaging(*copy, staging);
      copy->table = table.ok() ? std::optional(*table) : std::nullopt;
      copy->Note(table.status());
    }
    const absl::Status filled = Fill(reader, copies);
    for (Copy* copy : copies) {
      if (filled.ok() && copy->failure.ok()) {
        copy->Note(GiveName(*copy));
        if (copy->failure.ok()) continue;
      }
      // Size fails if another publisher has taken the name.
      if (copy->table && copy->table->Size().ok()) copy->client->Delete(staging).IgnoreError();
    }
    reply_.version = reader.version();
    reply_.replaced += static_cast<int>(copies.size());
    return filled;
  }

  const TableHandle source_;
  const std::string name_;
  const TableSpec spec_;  // Of a new copy.
  int64_t row_bytes_ = spec_.key.bytes();
  PublishReply reply_;
};

}  // namespace internal

absl::StatusOr<PublishReply> Client::Publish(absl::string_view name, const std::vector<Client>& to,
                                             const PublishOptions& options) const {
  if (to.empty()) return InvalidArgument("to: expected at least one client");
  HASHERY_ASSIGN_OR_RETURN(const TableHandle source, OpenTable(name, {.pin = true}));
  const TableSpec& whole = source.description().table;
  if (!whole.track_changes) {
    return absl::FailedPreconditionError(
        absl::StrCat("table ", Quoted(name),
                     " does not track its changes; create it with track_changes to publish it"));
  }
  std::optional<std::vector<std::string>> names;
  if (!options.columns.is_all()) names = options.columns.names();
  HASHERY_ASSIGN_OR_RETURN(const std::vector<int> chosen, whole.SelectColumns(names));
  TableSpec spec{.key = whole.key, .string_keys = whole.string_keys};
  for (const int number : chosen) {
    const ColumnSpec& column = whole.columns[number];
    spec.columns.push_back({column.name, column.type, column.default_value});
    spec.columns.back().placement = column.placement;
  }
  internal::Publisher publisher(source, options.name.empty() ? std::string(name) : options.name,
                                spec);
  // A server that is down is waited for only once the others have their delta.
  const auto answers = [](const auto& connection) {
    return connection->WithoutRetries()->GetServerInfo().ok();
  };
  std::vector<Client> up;
  std::vector<Client> down;
  for (const Client& target : to) {
    (std::ranges::all_of(target.servers_->connections(), answers) ? up : down).push_back(target);
  }
  absl::Status status = publisher.PublishTo(up);
  status.Update(publisher.PublishTo(down));
  HASHERY_RETURN_IF_ERROR(status);
  return publisher.reply();
}

}  // namespace hashery
