#include "client/cpp/calls/scans.h"

#include <algorithm>
#include <deque>
#include <memory>

#include "client/cpp/calls/totals.h"
#include "client/cpp/shards/routing.h"
#include "client/cpp/shards/sharded_tables.h"
#include "client/cpp/shards/survey.h"
#include "engine/core/internal/training.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

// The pages of a scan on one server, which starts at once.
class ServerScan {
 public:
  ServerScan(const Connection& connection, ScanRequest request)
      : connection_(connection.shared_from_this()), request_(std::move(request)) {
    Start();
  }
  ServerScan(const ServerScan&) = delete;
  ServerScan& operator=(const ServerScan&) = delete;

  absl::StatusOr<bool> Next(Answer& page) {
    Expectation& expectation = request_.expectation;
    absl::StatusOr<bool> more = replies_->Next(page);
    while (!has_begun_ && absl::IsDataLoss(more.status()) && !expectation.NoteLoss()) {
      Start();
      more = replies_->Next(page);
    }
    has_begun_ = true;
    if (more.value_or(false)) expectation.NoteSuccess(page.receipt());
    return more;
  }

 private:
  void Start() {
    v1::SameHostRequest& message = request_.message;
    const std::string& name =
        message.has_scan() ? message.scan().name() : message.scan_voxels().name();
    replies_ = std::make_unique<ReplyStream<Answer>>(
        connection_, name, [this, &message](Transport& server, Timeout timeout) {
          request_.expectation.WriteTo(message.has_scan()
                                           ? *message.mutable_scan()->mutable_expect()
                                           : *message.mutable_scan_voxels()->mutable_expect());
          return server.Scan(request_, timeout);
        });
  }

  const std::shared_ptr<const Connection> connection_;
  ScanRequest request_;
  std::unique_ptr<ReplyStream<Answer>> replies_;
  bool has_begun_ = false;
};

class ShardedScan {
 public:
  ShardedScan(SharedServers servers, SharedSession table, ScanRequest request,
              const std::vector<Hold>& holds)
      : servers_(std::move(servers)),
        table_(std::move(table)),
        request_(std::move(request)),
        holds_(holds.begin(), holds.end()),
        place_{0, servers_->count()} {}

  absl::StatusOr<bool> Next(Answer& page) {
    for (; failure_.ok() && place_.index < place_.count; ++place_.index) {
      const absl::StatusOr<bool> more = servers_->Blame(place_.index, NextOfShard(page));
      if (more.value_or(false)) return true;
      failure_ = more.status();
      pages_.reset();
      holds_.pop_front();
    }
    holds_.clear();
    HASHERY_RETURN_IF_ERROR(failure_);
    return false;
  }

 private:
  absl::StatusOr<bool> NextOfShard(Answer& page) {
    const Connection& connection = servers_->at(place_.index);
    if (!pages_) {
      ToProto(place_, request_.message.mutable_scan()->mutable_shard());
      request_.expectation = table_->expectation(place_.index);
      if (!table_->is_pinned()) request_.expectation.session_id = holds_.front().session().id;
      pages_.emplace(connection, request_);
    }
    HASHERY_ASSIGN_OR_RETURN(const bool more, pages_->Next(page));
    if (more)
      HASHERY_RETURN_IF_ERROR(
          MakeRowsGlobal(page, place_, connection.transport().private_memory()));
    return more;
  }

  const SharedServers servers_;
  const SharedSession table_;
  ScanRequest request_;
  std::deque<Hold> holds_;  // For the shard that is being read, and those after it.
  Shard place_;             // Of the shard that is being read.
  std::optional<ServerScan> pages_;
  absl::Status failure_;
};

}  // namespace

absl::Status MakeRowsGlobal(Answer& page, const Shard& place, BufferPool& pool) {
  for (size_t i = 0; i < page.slots.size(); ++i) {
    if (page.slots[i].field->content != v1::FieldTraits::ROWS) continue;
    SharedTensor& rows = page.tensors[i];
    HASHERY_RETURN_IF_ERROR(rows.view().ValidateListOf({DType::kInt64}));
    HASHERY_ASSIGN_OR_RETURN(const auto memory, pool.TakePrivate(std::ssize(rows.data)));
    CopyAsGlobalRows(rows.data.data(), rows.length(), place.index, place.count, memory.get());
    rows.data = {memory.get(), rows.data.size()};
    rows.owner = memory;
  }
  return absl::OkStatus();
}

absl::StatusOr<NextPage> StartScan(const SharedServers& servers, const SharedSession& session,
                                   ScanRequest request) {
  if (!servers->is_sharded()) {
    return std::bind_front(&ServerScan::Next,
                           std::make_shared<ServerScan>(servers->at(0), std::move(request)));
  }
  // So that a loss on a later shard shows before the first page.
  HASHERY_RETURN_IF_ERROR(Survey::TakeInService(*servers, session->name(), session.get()).status());
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Hold> holds, HoldOneTable(*servers, session->name()));
  if (v1::ScanRequest& message = *request.message.mutable_scan(); !message.has_columns()) {
    // Named, so that every shard's pages have the same ones.
    std::vector<SessionInfo> shards(holds.size());
    std::ranges::transform(holds, shards.begin(), &Hold::session);
    const TableSpec whole = WithoutTraining(TotalOf(shards).table);
    v1::ColumnSelection& selection = *message.mutable_columns();
    for (const ColumnSpec& column : whole.columns) selection.add_names(column.name);
  }
  return std::bind_front(&ShardedScan::Next, std::make_shared<ShardedScan>(
                                                 servers, session, std::move(request), holds));
}

}  // namespace hashery::internal
