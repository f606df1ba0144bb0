#include "client/cpp/table_handle.h"

#include "client/cpp/sessions.h"

namespace hashery {
namespace {

absl::StatusOr<TableStats> RunForStats(const internal::Connection& connection,
                                       internal::Request& request,
                                       const v1::TableStats& (v1::Outcome::*reply)() const) {
  HASHERY_ASSIGN_OR_RETURN(const internal::Answer answer, connection.Run(request));
  return FromProto((answer.outcome.*reply)());
}

}  // namespace

TableHandle::TableHandle(std::shared_ptr<const internal::Connection> connection, SessionInfo opened)
    : connection_(std::move(connection)),
      opened_(std::make_shared<const SessionInfo>(std::move(opened))) {
  connection_->Remember(opened_);
}

TableHandle TableHandle::WithTimeout(std::optional<std::chrono::milliseconds> timeout) const {
  TableHandle copy = *this;
  copy.connection_ = connection_->WithTimeout(timeout);
  return copy;
}

const SharedTensor* ReplyColumns::column(absl::string_view name) const {
  for (const Column& candidate : columns) {
    if (candidate.name == name) return &candidate.values;
  }
  return nullptr;
}

RowBatchView RowsReply::view() const {
  RowBatchView batch{rows.view(), keys.view()};
  for (const auto& [name, values] : columns) batch.columns.push_back({name, values.view()});
  return batch;
}

absl::StatusOr<InsertReply> TableHandle::Insert(const TensorInput& keys,
                                                const ColumnInputs& columns,
                                                const InsertOptions& options) const {
  return RunNow(*connection_, internal::InsertCall(*opened_, keys, columns, options));
}

FutureOf<InsertReply> TableHandle::InsertAsync(const TensorInput& keys, const ColumnInputs& columns,
                                               const InsertOptions& options) const {
  return RunLater(connection_, internal::InsertCall(*opened_, keys, columns, options));
}

absl::StatusOr<FindReply> TableHandle::Find(const TensorInput& keys,
                                            const FindOptions& options) const {
  return RunNow(*connection_, internal::FindCall(*opened_, keys, options));
}

FutureOf<FindReply> TableHandle::FindAsync(const TensorInput& keys,
                                           const FindOptions& options) const {
  return RunLater(connection_, internal::FindCall(*opened_, keys, options));
}

absl::StatusOr<EraseReply> TableHandle::Erase(const TensorInput& keys,
                                              const WriteOptions& options) const {
  return RunNow(*connection_, internal::EraseCall(*opened_, keys, options));
}

FutureOf<EraseReply> TableHandle::EraseAsync(const TensorInput& keys,
                                             const WriteOptions& options) const {
  return RunLater(connection_, internal::EraseCall(*opened_, keys, options));
}

absl::StatusOr<RowsReply> TableHandle::ReadRows(const TensorInput& rows,
                                                const FindOptions& options) const {
  return RunNow(*connection_, internal::ReadRowsCall(*opened_, rows, options));
}

FutureOf<RowsReply> TableHandle::ReadRowsAsync(const TensorInput& rows,
                                               const FindOptions& options) const {
  return RunLater(connection_, internal::ReadRowsCall(*opened_, rows, options));
}

absl::Status TableHandle::ImportRows(const RowBatchView& batch,
                                     const ImportRowsOptions& options) const {
  return RunNow(*connection_, internal::ImportRowsCall(*opened_, batch, options));
}

Future<absl::Status> TableHandle::ImportRowsAsync(const RowBatchView& batch,
                                                  const ImportRowsOptions& options) const {
  return RunLater(connection_, internal::ImportRowsCall(*opened_, batch, options));
}

absl::StatusOr<ScanReader> TableHandle::Scan(const ScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto request, internal::TableScan(*opened_, options));
  return ScanReader(internal::Pages(connection_, std::move(request), internal::ReadRowBatch));
}

absl::StatusOr<TableStats> TableHandle::Stats() const {
  internal::Request request;
  request.operation.mutable_get_stats()->set_name(name());
  return RunForStats(*connection_, request, &v1::Outcome::get_stats);
}

absl::StatusOr<TableStats> TableHandle::Reserve(int64_t capacity) const {
  internal::Request request;
  request.operation.mutable_reserve()->set_name(name());
  request.operation.mutable_reserve()->set_capacity(capacity);
  return RunForStats(*connection_, request, &v1::Outcome::reserve);
}

absl::StatusOr<TableStats> TableHandle::Shrink() const {
  internal::Request request;
  request.operation.mutable_shrink()->set_name(name());
  return RunForStats(*connection_, request, &v1::Outcome::shrink);
}

absl::StatusOr<TableStats> TableHandle::SetIndex(IndexKind index) const {
  internal::Request request;
  request.operation.mutable_set_index()->set_name(name());
  request.operation.mutable_set_index()->set_index(ToProto(index));
  return RunForStats(*connection_, request, &v1::Outcome::set_index);
}

absl::StatusOr<int64_t> TableHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo info,
                           internal::GetSession(*connection_, name(), SessionKind::kTable));
  return info.size;
}

}  // namespace hashery
