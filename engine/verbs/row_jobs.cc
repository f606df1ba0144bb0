#include "engine/verbs/row_jobs.h"

#include <algorithm>
#include <utility>

#include "engine/core/internal/record_checks.h"
#include "engine/transfer/inputs.h"
#include "engine/transfer/staged_rows.h"
#include "engine/verbs/row_scan.h"
#include "engine/verbs/validation.h"

namespace hashery {
namespace {

int64_t RowAt(const TensorView& rows, int64_t i) { return NumberAt<int64_t>(rows.data, i); }

absl::Status CheckReplyOfRows(const JobContext& context, const TableSpec& spec,
                              const std::vector<int>& columns, int64_t count) {
  return context.CheckReplySize(count * StagedRows::RowBytes(spec, columns),
                                2 + std::ssize(columns));
}

// Pages of whole rows.
struct TablePageReader {
  using Page = RowBatchView;

  absl::StatusOr<StagedRows> Allocate(int64_t most) const {
    return StagedRows::Create(context, spec, columns, most);
  }
  static absl::StatusOr<int64_t> List(Table& table, int64_t first, int64_t end, int64_t most,
                                      const StagedRows& page) {
    return table.ListRows(first, end, most, page.output().rows);
  }
  static void Read(Table& table, int64_t count, const StagedRows& page) {
    table.ReadRows(page.output().rows, count, page.output());
  }

  JobContext& context;
  const TableSpec& spec;
  std::vector<int> columns;
};

absl::Status Import(JobContext& context, Session& session, Table& table, const RequestId& id,
                    const KeysAndValues& inputs, ImportBatch batch) {
  const WriteShape write{WriteKind::kImportRows, batch.count};
  HASHERY_ASSIGN_OR_RETURN(const KeptResult repeat, session.FindRepeat(id, write));
  if (repeat) return absl::OkStatus();
  const int64_t passed_over =
      std::max<int64_t>(batch.end_row - table.rows().end() - batch.count, 0);
  HASHERY_ASSIGN_OR_RETURN(Recorder recorder,
                           session.BeginWrite({.elements = batch.count,
                                               .updates = passed_over > 0,
                                               .released = passed_over,
                                               .results = 1,
                                               .result_bytes = kKeptResultOverhead}));
  HASHERY_ASSIGN_OR_RETURN(const Inputs staged, Inputs::Upload(context.device, inputs.arrays));
  batch.keys = staged.on_device(0);
  batch.columns = ColumnsAt<ColumnInput>(staged, inputs.columns, 1);
  batch.rows = staged.on_device<int64_t>(inputs.arrays.size() - 1);
  absl::Status status = table.Import(batch);
  if (status.ok()) status = recorder.Imported(batch.rows);
  status.Update(context.device.Wait());
  session.Count({1, 1, batch.count});
  HASHERY_RETURN_IF_ERROR(status);
  recorder.Remember(id, KeepResult(write));
  session.Commit(recorder);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Pages<RowBatchView>>> NewScan(JobContext& context,
                                                             std::shared_ptr<Session> session,
                                                             const ScanRequest& request) {
  const TableSpec& spec = session->spec();
  HASHERY_ASSIGN_OR_RETURN(std::vector<int> columns, spec.SelectColumns(request.columns));
  const int64_t row_bytes = StagedRows::RowBytes(spec, columns);
  const int64_t tensors = 2 + std::ssize(columns);
  return RowScan<TablePageReader>::Start(context, std::move(session), request.page_rows, row_bytes,
                                         tensors, {context, spec, std::move(columns)});
}

absl::StatusOr<std::unique_ptr<Job>> NewReadRowsJob(JobContext& context,
                                                    const std::shared_ptr<Session>& session,
                                                    ReadRowsRequest request,
                                                    const Callback<RowBatchView>& done) {
  const TableSpec& spec = session->spec();
  HASHERY_RETURN_IF_ERROR(ValidateList("rows", request.rows, {DType::kInt64}));
  HASHERY_ASSIGN_OR_RETURN(const std::vector<int> columns, spec.SelectColumns(request.columns));
  const int64_t count = request.rows.length();
  HASHERY_RETURN_IF_ERROR(CheckReplyOfRows(context, spec, columns, count));

  HASHERY_RETURN_IF_ERROR(SendAhead(context, {&request.rows, 1}));
  const auto read = [=, &context](Table& table) -> absl::StatusOr<RowBatchView> {
    HASHERY_ASSIGN_OR_RETURN(
        const StagedRows rows,
        StagedRows::Create(context, session->spec(), columns, count, request.caller.fetches));
    HASHERY_ASSIGN_OR_RETURN(const Inputs asked, Inputs::Upload(context.device, request.rows));
    table.ReadRows(asked.on_device<int64_t>(0), count, rows.output());
    rows.Download();
    HASHERY_RETURN_IF_ERROR(context.device.Wait());
    session->Count({1, 1, count});
    return rows.View(count);
  };
  return NewSessionJob(session, request.name, Session::Access::kRead, done,
                       {count * StagedRows::RowBytes(spec, columns)}, read);
}

absl::StatusOr<std::unique_ptr<Job>> NewImportRowsJob(JobContext& context,
                                                      const std::shared_ptr<Session>& session,
                                                      ImportRowsRequest request,
                                                      const Callback<std::monostate>& done) {
  const RowBatchView& batch = request.batch;
  HASHERY_ASSIGN_OR_RETURN(
      KeysAndValues inputs,
      ValidateKeysAndValues(context.device, session->spec(), batch.keys, batch.columns));
  HASHERY_RETURN_IF_ERROR(MakeReadable(context.device, request.batch.rows));
  HASHERY_RETURN_IF_ERROR(ValidateList("rows", batch.rows, {DType::kInt64}));
  HASHERY_RETURN_IF_ERROR(ValidateImportedRows(batch.rows, batch.keys));
  HASHERY_RETURN_IF_ERROR(ValidateRowCount("end_row", request.end_row));
  HASHERY_RETURN_IF_ERROR(request.id.Validate());
  inputs.arrays.push_back(batch.rows);
  HASHERY_RETURN_IF_ERROR(SendAhead(context, inputs.arrays));
  const int64_t count = batch.keys.length();
  const int64_t first_row = count == 0 ? 0 : RowAt(batch.rows, 0);
  const int64_t end_row =
      std::max(request.end_row, count == 0 ? 0 : RowAt(batch.rows, count - 1) + 1);

  const auto import = [=, id = request.id,
                       &context](Table& table) -> absl::StatusOr<std::monostate> {
    HASHERY_RETURN_IF_ERROR(Import(context, *session, table, id, inputs,
                                   {.count = count, .first_row = first_row, .end_row = end_row}));
    return std::monostate{};
  };
  return NewSessionJob(session, request.name, Session::Access::kWrite, done,
                       {count * StagedRows::RowBytes(session->spec(), inputs.columns)}, import);
}

}  // namespace hashery
