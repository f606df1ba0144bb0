#include "client/cpp/calls/changes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cpp/calls/scans.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/calls/totals.h"
#include "client/cpp/shards/failures.h"
#include "client/cpp/shards/routing.h"
#include "client/cpp/shards/sharded_tables.h"
#include "engine/core/internal/names.h"

namespace hashery::internal {
namespace {

constexpr const char* kBetweenShards = ".";

v1::ChangeQuery& QueryIn(Request& request) {
  google::protobuf::Message& message = RequestIn(request.operation);
  return *MutableField<v1::ChangeQuery>(request.operation,
                                        message.GetDescriptor()->FindFieldByName("query"));
}

const v1::ChangeProgress& ProgressIn(Answer& page) {
  const google::protobuf::Message& reply = ReplyIn(page.outcome);
  return static_cast<const v1::ChangeProgress&>(
      reply.GetReflection()->GetMessage(reply, reply.GetDescriptor()->FindFieldByName("progress")));
}

absl::StatusOr<std::vector<std::string>> VersionOfEachShard(absl::string_view since, int shards) {
  if (since.empty()) return std::vector<std::string>(shards);
  std::vector<std::string> each = absl::StrSplit(since, kBetweenShards);
  if (std::ranges::count(each, "") > 0 || !std::ranges::all_of(since, absl::ascii_isprint)) {
    return InvalidArgument("since: got ", Quoted(since),
                           ", expected the version of an earlier delta");
  }
  if (std::ssize(each) == shards) return each;
  return absl::OutOfRangeError(absl::StrCat(
      "since: this version is that of a table on ", each.size(), " servers, and this one is on ",
      shards, "; start again: drop the copy, and ask for the changes without a version"));
}

// Unless the request names them already.
void NameColumns(const std::vector<std::string>& names, v1::ReadChangesRequest& request) {
  if (request.has_columns()) return;
  request.mutable_columns()->mutable_names()->Add(names.begin(), names.end());
}

// One list of all the pages, end to end.
template <typename ListOf>
absl::StatusOr<TensorView> Joined(std::span<const RowChanges> pages, const TensorType& entry,
                                  BufferPool& pool, const ListOf& list_of) {
  int64_t length = 0;
  for (const RowChanges& page : pages) {
    const SharedTensor* list = list_of(page);
    if (list == nullptr || !list->view().ValidateListOf(entry).ok()) {
      return absl::FailedPreconditionError("a column has been given another type; publish again");
    }
    length += list->length();
  }
  if (pages.size() == 1) return list_of(pages.front())->view();
  const TensorType type = entry.Times(length);
  HASHERY_ASSIGN_OR_RETURN(const auto memory, pool.TakePrivate(type.bytes()));
  std::byte* to = memory.get();
  for (const RowChanges& page : pages) to = std::ranges::copy(list_of(page)->data, to).out;
  return TensorView{type, {memory.get(), to}, Memory::kHost, memory};
}

// Each shard's part of a list. Without a routing there is one part.
absl::StatusOr<std::vector<TensorView>> Divided(const TensorView& list, const TensorType& entry,
                                                const std::optional<Routing>& routing,
                                                BufferPool& pool) {
  if (!routing) return std::vector{list};
  std::vector<TensorView> parts;
  std::vector<std::byte*> starts;
  for (int shard = 0; shard < routing->shards(); ++shard) {
    const TensorType type = entry.Times(routing->LengthOf(shard));
    HASHERY_ASSIGN_OR_RETURN(const auto memory, pool.TakePrivate(type.bytes()));
    starts.push_back(memory.get());
    parts.push_back(
        {type, {memory.get(), static_cast<size_t>(type.bytes())}, Memory::kHost, memory});
  }
  routing->Split(list.data.data(), entry.bytes(), starts);
  return parts;
}

}  // namespace

absl::StatusOr<std::shared_ptr<DeltaPages>> DeltaPages::Start(SharedServers servers,
                                                              SharedSession session,
                                                              Request request,
                                                              absl::string_view since) {
  HASHERY_ASSIGN_OR_RETURN(const auto each, VersionOfEachShard(since, servers->count()));
  // Every page names the columns once they are known, so that all pages have the same ones.
  if (servers->is_sharded()) {
    HASHERY_ASSIGN_OR_RETURN(const auto shards,
                             OpenShards(*servers, session->name(), session.get()));
    request.expectation.table_id = shards.front().table.shard.table_id;
    const SessionInfo whole = TotalOf(shards);
    std::vector<std::string> names;
    for (const ColumnSpec& column : whole.table.columns) {
      if (!column.is_state) names.push_back(column.name);
    }
    NameColumns(names, *request.operation.mutable_read_changes());
  }
  auto pages = std::make_shared<DeltaPages>();
  pages->servers_ = std::move(servers);
  pages->session_ = std::move(session);
  pages->request_ = std::move(request);
  for (const std::string& version : each) pages->parts_.push_back({version});
  absl::Status status;
  for (const absl::Status& read :
       pages->servers_->AskEach([&](int shard) { return pages->ReadPage(shard); })) {
    KeepGravest(read, status);
  }
  HASHERY_RETURN_IF_ERROR(status);
  if (const v1::Outcome& first = pages->parts_.front().unread->outcome; first.has_read_changes()) {
    const auto& columns = first.read_changes().written().columns();
    std::vector<std::string> names(columns.size());
    std::ranges::transform(columns, names.begin(), &v1::ColumnValues::name);
    NameColumns(names, *pages->request_.operation.mutable_read_changes());
  }
  // Later pages need no guard: another table would not know the version in their cursor.
  pages->request_.expectation.table_id = 0;
  return pages;
}

absl::Status DeltaPages::ReadPage(int shard) {
  Part& part = parts_[shard];
  Request request = request_;
  request.expectation = session_->expectation(shard);
  request.expectation.table_id = request_.expectation.table_id;
  if (servers_->is_sharded()) request.AimAt({shard, servers_->count()});
  QueryIn(request).set_since(part.since);
  QueryIn(request).set_cursor(part.progress.cursor());
  const Connection& connection = servers_->at(shard);
  HASHERY_ASSIGN_OR_RETURN(Answer page, Execute(connection, request));
  if (servers_->is_sharded()) {
    HASHERY_RETURN_IF_ERROR(
        MakeRowsGlobal(page, {shard, servers_->count()}, connection.transport().private_memory()));
  }
  part.progress = ProgressIn(page);
  part.unread = std::move(page);
  return absl::OkStatus();
}

absl::StatusOr<bool> DeltaPages::Next(Answer& page) {
  while (shard_ < std::ssize(parts_)) {
    Part& part = parts_[shard_];
    if (part.unread) {
      page = *std::move(part.unread);
      part.unread.reset();
      const auto has_keys = [](const SharedTensor& list) { return list.length() > 0; };
      if (std::ranges::any_of(page.tensors, has_keys)) return true;
    } else if (part.progress.cursor().empty()) {
      ++shard_;
    } else {
      HASHERY_RETURN_IF_ERROR(servers_->Blame(shard_, ReadPage(shard_)));
    }
  }
  return false;
}

std::string DeltaPages::version() const {
  return absl::StrJoin(parts_, kBetweenShards, [](std::string* text, const Part& part) {
    *text += part.progress.version();
  });
}

absl::Status ApplyChanges(const Servers& servers, const OpenedSession& table,
                          std::span<const RowChanges> pages, const std::string& version,
                          const std::string& base_version) {
  BufferPool& pool = servers.at(0).transport().private_memory();
  std::vector<Request> requests(servers.count());
  for (int shard = 0; Request & request : requests) {
    v1::ApplyChangesRequest& message = *request.operation.mutable_apply_changes();
    message.set_name(table.name());
    message.set_version(version);
    message.set_base_version(base_version);
    request.expectation = table.expectation(shard);
    request.expectation.table_id = table.table_id();
    if (servers.is_sharded()) request.AimAt({shard, servers.count()});
    ++shard;
  }

  // Adds a list to each request. A list of keys decides where its entries and the next lists' go.
  std::optional<Routing> routing;
  const auto add = [&](const TensorType& entry, bool is_keys, const auto& list_of,
                       const auto& field_of) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const TensorView list, Joined(pages, entry, pool, list_of));
    if (is_keys && servers.is_sharded()) {
      routing = Routing::ByKey(list, servers.count(), servers.workers());
    }
    HASHERY_ASSIGN_OR_RETURN(const auto parts, Divided(list, entry, routing, pool));
    for (size_t shard = 0; shard < parts.size(); ++shard) {
      Request& request = requests[shard];
      HASHERY_RETURN_IF_ERROR(request.Add("changes", parts[shard],
                                          field_of(*request.operation.mutable_apply_changes())));
    }
    return absl::OkStatus();
  };
  const TableSpec& spec = table.table();
  HASHERY_RETURN_IF_ERROR(add(
      spec.key, true, [](const RowChanges& page) { return &page.keys; },
      [](auto& message) { return message.mutable_keys(); }));
  for (const ColumnSpec& column : spec.columns) {
    const auto add_field = [&](auto& message) {
      v1::ColumnValues* values = message.add_columns();
      values->set_name(column.name);
      return values->mutable_values();
    };
    HASHERY_RETURN_IF_ERROR(add(
        column.type, false, [&](const RowChanges& page) { return page.column(column.name); },
        add_field));
  }
  HASHERY_RETURN_IF_ERROR(add(
      spec.key, true, [](const RowChanges& page) { return &page.erased; },
      [](auto& message) { return message.mutable_erased(); }));

  std::vector<PartStatus> outcomes;
  absl::Status status;
  for (const absl::Status& applied : servers.AskEach(
           [&](int shard) { return Execute(servers.at(shard), requests[shard]).status(); })) {
    outcomes.push_back({static_cast<int>(outcomes.size()), applied});
    KeepGravest(applied, status);
  }
  return status.ok() || !servers.is_sharded() ? status : WithShardOutcomes(status, outcomes);
}

}  // namespace hashery::internal
