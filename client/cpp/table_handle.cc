#include "client/cpp/table_handle.h"

#include "client/cpp/calls/changes.h"
#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/pages.h"
#include "client/cpp/calls/scans.h"
#include "client/cpp/calls/totals.h"
#include "client/formats/tables/shard_shares.h"
#include "engine/core/internal/names.h"
#include "proto/convert.h"

namespace hashery {

const std::string& TableHandle::name() const { return opened_->name(); }
const SessionInfo& TableHandle::description() const { return opened_->description(); }
const TableSpec& TableHandle::spec() const { return opened_->definition(); }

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

absl::StatusOr<PoolReply> TableHandle::Pool(const TensorInput& keys, const Bags& bags,
                                            const PoolOptions& options) const {
  return RunNow(servers_, opened_, internal::PoolCall(*opened_, keys, bags, options));
}

FutureOf<PoolReply> TableHandle::PoolAsync(const TensorInput& keys, const Bags& bags,
                                           const PoolOptions& options) const {
  return RunLater(servers_, opened_, internal::PoolCall(*opened_, keys, bags, options));
}

absl::StatusOr<UpdateReply> TableHandle::Update(const TensorInput& keys,
                                                const TensorInput& gradients,
                                                const UpdateRule& rule, const Bags& bags,
                                                const UpdateOptions& options) const {
  return RunNow(servers_, opened_,
                internal::UpdateCall(*opened_, keys, gradients, rule, bags, options));
}

FutureOf<UpdateReply> TableHandle::UpdateAsync(const TensorInput& keys,
                                               const TensorInput& gradients, const UpdateRule& rule,
                                               const Bags& bags,
                                               const UpdateOptions& options) const {
  return RunLater(servers_, opened_,
                  internal::UpdateCall(*opened_, keys, gradients, rule, bags, options));
}

absl::StatusOr<ScanReader> TableHandle::Scan(const ScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, internal::TableScan(*opened_, options));
  HASHERY_ASSIGN_OR_RETURN(auto next, StartScan(servers_, opened_, std::move(request)));
  return ScanReader(internal::Pages(std::move(next), internal::ReadRowBatch));
}

absl::StatusOr<RowChangeReader> TableHandle::Changes(absl::string_view since,
                                                     const ScanOptions& options) const {
  auto [request, read] = internal::ChangesCall(*opened_, options);
  HASHERY_RETURN_IF_ERROR(request.status());
  HASHERY_ASSIGN_OR_RETURN(
      const auto pages, internal::DeltaPages::Start(servers_, opened_, *std::move(request), since));
  return RowChangeReader(internal::Pages(std::bind_front(&internal::DeltaPages::Next, pages), read),
                         [pages] { return pages->version(); });
}

absl::StatusOr<TableStats> TableHandle::Stats() const {
  v1::Operation operation;
  operation.mutable_get_stats();
  HASHERY_ASSIGN_OR_RETURN(const v1::Outcome outcome, Administer(servers_, opened_, operation));
  return FromProto(outcome.get_stats());
}

absl::StatusOr<TableStats> TableHandle::Reserve(int64_t capacity) const {
  HASHERY_RETURN_IF_ERROR(ValidateRowTotal("capacity", capacity, servers_->count()));
  v1::Operation operation;
  operation.mutable_reserve()->set_capacity(capacity);
  HASHERY_ASSIGN_OR_RETURN(const v1::Outcome outcome, Administer(servers_, opened_, operation));
  return FromProto(outcome.reserve());
}

absl::StatusOr<TableStats> TableHandle::Shrink() const {
  v1::Operation operation;
  operation.mutable_shrink();
  HASHERY_ASSIGN_OR_RETURN(const v1::Outcome outcome, Administer(servers_, opened_, operation));
  return FromProto(outcome.shrink());
}

absl::StatusOr<TableStats> TableHandle::SetIndex(IndexKind index) const {
  v1::Operation operation;
  operation.mutable_set_index()->set_index(ToProto(index));
  HASHERY_ASSIGN_OR_RETURN(const v1::Outcome outcome, Administer(servers_, opened_, operation));
  return FromProto(outcome.set_index());
}

absl::Status TableHandle::AddColumn(const ColumnSpec& column) const {
  HASHERY_RETURN_IF_ERROR(ValidateName("column name", column.name));
  v1::Operation operation;
  ToProto(column, operation.mutable_add_column()->mutable_column());
  return Administer(servers_, opened_, operation).status();
}

absl::Status TableHandle::DropColumn(absl::string_view name) const {
  HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
  v1::Operation operation;
  operation.mutable_drop_column()->set_column(std::string(name));
  return Administer(servers_, opened_, operation).status();
}

absl::Status TableHandle::MoveColumn(absl::string_view name, Placement to, bool leave_state) const {
  HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
  v1::Operation operation;
  v1::MoveColumnRequest& move = *operation.mutable_move_column();
  move.set_column(std::string(name));
  move.set_on_host(to == Placement::kHost);
  move.set_leave_state(leave_state);
  return Administer(servers_, opened_, operation).status();
}

absl::Status TableHandle::Freeze() const {
  v1::Operation operation;
  operation.mutable_freeze();
  return Administer(servers_, opened_, operation).status();
}

absl::Status TableHandle::Thaw() const {
  v1::Operation operation;
  operation.mutable_thaw();
  return Administer(servers_, opened_, operation).status();
}

absl::Status TableHandle::SendPages(PageReceiver& receiver) const {
  return internal::FetchPages(*servers_, *opened_, receiver);
}

absl::StatusOr<int64_t> TableHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const auto shards, OpenTableOn(*servers_, name(), opened_.get()));
  return internal::TotalOf(shards).size;
}

absl::Status TableHandle::Rename(absl::string_view new_name, const RenameOptions& options) const {
  return RenameOn(*servers_, name(), new_name, options, opened_.get());
}

}  // namespace hashery
