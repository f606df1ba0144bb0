#include "client/cpp/shards/sharded_scan.h"

#include <deque>
#include <utility>

#include "client/cpp/calls/data_calls.h"
#include "client/cpp/shards/agreement.h"
#include "client/cpp/shards/rows.h"
#include "client/cpp/shards/survey.h"
#include "proto/convert.h"

namespace hashery::internal {
namespace {

class ShardedScan {
 public:
  using Page = absl::StatusOr<std::optional<RowsReply>>;

  ShardedScan(std::shared_ptr<const Servers> servers, std::shared_ptr<const OpenedSession> table,
              ScanRequest request, const std::vector<Hold>& holds)
      : servers_(std::move(servers)),
        table_(std::move(table)),
        request_(std::move(request)),
        holds_(holds.begin(), holds.end()),
        place_{0, servers_->count()} {}

  Page Next() {
    for (; failure_.ok() && place_.index < place_.count; ++place_.index) {
      Page page = servers_->Blame(place_.index, NextOfShard());
      if (page.ok() && page->has_value()) return page;
      failure_ = page.status();
      pages_ = nullptr;
      holds_.pop_front();
    }
    holds_.clear();
    HASHERY_RETURN_IF_ERROR(failure_);
    return std::nullopt;
  }

 private:
  Page NextOfShard() {
    const auto& connection = servers_->connections()[place_.index];
    if (pages_ == nullptr) {
      ToProto(place_, request_.message.mutable_scan()->mutable_shard());
      request_.expectation = table_->expectation(place_.index);
      if (!table_->is_pinned()) request_.expectation.session_id = holds_.front().session().id;
      pages_ = Pages(connection, request_, ReadRowBatch);
    }
    HASHERY_ASSIGN_OR_RETURN(std::optional<RowsReply> page, pages_());
    if (page) HASHERY_RETURN_IF_ERROR(MakeGlobal(connection->transport(), page->rows));
    return page;
  }

  absl::Status MakeGlobal(const Transport& transport, SharedTensor& rows) const {
    HASHERY_RETURN_IF_ERROR(rows.view().ValidateListOf({DType::kInt64}));
    HASHERY_ASSIGN_OR_RETURN(const auto memory,
                             transport.private_memory().TakePrivate(std::ssize(rows.data)));
    CopyAsGlobalRows(rows.data.data(), rows.length(), place_.index, place_.count, memory.get());
    rows.data = {memory.get(), rows.data.size()};
    rows.owner = memory;
    return absl::OkStatus();
  }

  const std::shared_ptr<const Servers> servers_;
  const std::shared_ptr<const OpenedSession> table_;
  ScanRequest request_;
  std::deque<Hold> holds_;  // From the shard that is being read on.
  Shard place_;             // Of the shard that is being read.
  RowPages pages_;
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<RowPages> ScanShards(std::shared_ptr<const Servers> servers,
                                    std::shared_ptr<const OpenedSession> table,
                                    ScanRequest request) {
  // So that a loss on a later shard shows before the first page.
  HASHERY_RETURN_IF_ERROR(Survey::TakeInService(*servers, table->name(), table.get()).status());
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Hold> holds, HoldOneTable(*servers, table->name()));
  const auto scan = std::make_shared<ShardedScan>(std::move(servers), std::move(table),
                                                  std::move(request), holds);
  return RowPages([scan] { return scan->Next(); });
}

}  // namespace hashery::internal
