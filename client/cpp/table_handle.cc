#include "client/cpp/table_handle.h"

#include "client/cpp/calls/table_runs.h"
#include "client/cpp/shards/sharded_scan.h"
#include "client/cpp/shards/sharded_tables.h"
#include "client/cpp/shards/totals.h"
#include "client/formats/tables/shard_shares.h"
#include "proto/convert.h"

namespace hashery {
namespace {

// `build` writes the request for one shard, or for the only server.
absl::StatusOr<TableStats> RunForStats(const internal::Servers& servers,
                                       const internal::OpenedSession& table,
                                       const v1::TableStats& (v1::Outcome::*reply)() const,
                                       absl::FunctionRef<void(v1::Operation&, int shard)> build) {
  std::vector<SessionInfo> sessions;
  if (servers.is_sharded()) {
    HASHERY_ASSIGN_OR_RETURN(sessions, OpenShards(servers, table.name(), &table));
  }
  const auto run = [&](int shard) -> absl::StatusOr<TableStats> {
    internal::Request request{.expectation = table.expectation(shard)};
    if (servers.is_sharded()) request.expectation.session_id = sessions[shard].id;
    build(request.operation, shard);
    HASHERY_ASSIGN_OR_RETURN(const internal::Answer answer, servers.at(shard).Run(request));
    return FromProto((answer.outcome.*reply)());
  };
  if (!servers.is_sharded()) return run(0);
  HASHERY_ASSIGN_OR_RETURN(const auto shards, internal::AllOf(servers.AskEach(run)));
  return internal::TotalOf(shards);
}

}  // namespace

const std::string& TableHandle::name() const { return opened_->name(); }
const SessionInfo& TableHandle::description() const { return opened_->description(); }
const TableSpec& TableHandle::spec() const { return opened_->table(); }

TableHandle TableHandle::WithTimeout(std::optional<std::chrono::milliseconds> timeout) const {
  TableHandle copy = *this;
  copy.servers_ = servers_->WithTimeout(timeout);
  return copy;
}

RowBatchView RowsReply::view() const {
  RowBatchView batch{rows.view(), keys.view()};
  for (const auto& [name, values] : columns) batch.columns.push_back({name, values.view()});
  return batch;
}

absl::StatusOr<InsertReply> TableHandle::Insert(const TensorInput& keys,
                                                const ColumnInputs& columns,
                                                const InsertOptions& options) const {
  return RunNow(servers_, opened_, internal::InsertCall(*opened_, keys, columns, options));
}

FutureOf<InsertReply> TableHandle::InsertAsync(const TensorInput& keys, const ColumnInputs& columns,
                                               const InsertOptions& options) const {
  return RunLater(servers_, opened_, internal::InsertCall(*opened_, keys, columns, options));
}

absl::StatusOr<FindReply> TableHandle::Find(const TensorInput& keys,
                                            const FindOptions& options) const {
  return RunNow(servers_, opened_, internal::FindCall(*opened_, keys, options));
}

FutureOf<FindReply> TableHandle::FindAsync(const TensorInput& keys,
                                           const FindOptions& options) const {
  return RunLater(servers_, opened_, internal::FindCall(*opened_, keys, options));
}

absl::StatusOr<EraseReply> TableHandle::Erase(const TensorInput& keys,
                                              const WriteOptions& options) const {
  return RunNow(servers_, opened_, internal::EraseCall(*opened_, keys, options));
}

FutureOf<EraseReply> TableHandle::EraseAsync(const TensorInput& keys,
                                             const WriteOptions& options) const {
  return RunLater(servers_, opened_, internal::EraseCall(*opened_, keys, options));
}

absl::StatusOr<RowsReply> TableHandle::ReadRows(const TensorInput& rows,
                                                const FindOptions& options) const {
  return RunNow(servers_, opened_, internal::ReadRowsCall(*opened_, rows, options));
}

FutureOf<RowsReply> TableHandle::ReadRowsAsync(const TensorInput& rows,
                                               const FindOptions& options) const {
  return RunLater(servers_, opened_, internal::ReadRowsCall(*opened_, rows, options));
}

absl::Status TableHandle::ImportRows(const RowBatchView& batch,
                                     const ImportRowsOptions& options) const {
  return RunNow(servers_, opened_, internal::ImportRowsCall(*opened_, batch, options));
}

Future<absl::Status> TableHandle::ImportRowsAsync(const RowBatchView& batch,
                                                  const ImportRowsOptions& options) const {
  return RunLater(servers_, opened_, internal::ImportRowsCall(*opened_, batch, options));
}

absl::StatusOr<ScanReader> TableHandle::Scan(const ScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, internal::TableScan(*opened_, options));
  if (!servers_->is_sharded()) {
    return ScanReader(internal::Pages(servers_->connections().front(), std::move(request),
                                      internal::ReadRowBatch));
  }
  HASHERY_ASSIGN_OR_RETURN(auto pages, ScanShards(servers_, opened_, std::move(request)));
  return ScanReader(std::move(pages));
}

absl::StatusOr<TableStats> TableHandle::Stats() const {
  const auto build = [&](v1::Operation& operation, int /*shard*/) {
    operation.mutable_get_stats()->set_name(name());
  };
  return RunForStats(*servers_, *opened_, &v1::Outcome::get_stats, build);
}

absl::StatusOr<TableStats> TableHandle::Reserve(int64_t capacity) const {
  HASHERY_RETURN_IF_ERROR(ValidateRowTotal("capacity", capacity, servers_->count()));
  const auto build = [&](v1::Operation& operation, int shard) {
    operation.mutable_reserve()->set_name(name());
    operation.mutable_reserve()->set_capacity(ShareOf(capacity, shard, servers_->count()));
  };
  return RunForStats(*servers_, *opened_, &v1::Outcome::reserve, build);
}

absl::StatusOr<TableStats> TableHandle::Shrink() const {
  const auto build = [&](v1::Operation& operation, int /*shard*/) {
    operation.mutable_shrink()->set_name(name());
  };
  return RunForStats(*servers_, *opened_, &v1::Outcome::shrink, build);
}

absl::StatusOr<TableStats> TableHandle::SetIndex(IndexKind index) const {
  const auto build = [&](v1::Operation& operation, int /*shard*/) {
    operation.mutable_set_index()->set_name(name());
    operation.mutable_set_index()->set_index(ToProto(index));
  };
  return RunForStats(*servers_, *opened_, &v1::Outcome::set_index, build);
}

absl::StatusOr<int64_t> TableHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenTableOn(*servers_, name(), opened_.get()));
  return internal::TotalOf(shards).size;
}

absl::Status TableHandle::Rename(absl::string_view new_name, const RenameOptions& options) const {
  return RenameOn(*servers_, name(), new_name, options, opened_.get());
}

}  // namespace hashery
