#include "engine/runtime/row_jobs.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/core/limits.h"
#include "engine/runtime/action_job.h"
#include "engine/runtime/staged_rows.h"
#include "engine/runtime/validation.h"

namespace hashery {
namespace {

// Half of the 4 MiB that gRPC clients accept unless told otherwise.
constexpr int64_t kDefaultPageBytes = int64_t{2} << 20;
// The rows that a page looks through at a time, so that a sparse table is crossed in long strides.
constexpr int64_t kShortestStride = int64_t{1} << 14;

int64_t RowAt(const TensorView& rows, int64_t i) {
  int64_t row = 0;
  std::memcpy(&row, rows.data.data() + i * sizeof(row), sizeof(row));
  return row;
}

absl::Status CheckReplyOfRows(const JobContext& context, const TableSpec& spec,
                              const std::vector<int>& columns, int64_t count) {
  return context.CheckReplySize(count * StagedRows::RowBytes(spec, columns),
                                2 + std::ssize(columns));
}

absl::Status ValidateImportedRows(const ImportRowsRequest& request) {
  const TensorView& rows = request.batch.rows;
  HASHERY_RETURN_IF_ERROR(ValidateList("rows", rows, {DType::kInt64}));
  if (rows.length() != request.batch.keys.length()) {
    return InvalidArgument("rows: got ", rows.length(), ", expected ", request.batch.keys.length(),
                           ", one for each key");
  }
  for (int64_t i = 0, lowest = 0; i < rows.length(); lowest = RowAt(rows, i++) + 1) {
    if (const int64_t row = RowAt(rows, i); row < lowest || row >= kMaxRows) {
      return InvalidArgument("rows: got ", row, " at position ", i, ", expected ", lowest, " to ",
                             kMaxRows - 1, ", since rows must rise");
    }
  }
  if (request.end_row >= 0 && request.end_row <= kMaxRows) return absl::OkStatus();
  return InvalidArgument("end_row: got ", request.end_row, ", expected 0 to ", kMaxRows);
}

class TablePages final : public Pages {
 public:
  TablePages(JobContext& context, std::shared_ptr<Session> session, std::vector<int> columns,
             int64_t page_rows)
      : context_(context),
        session_(std::move(session)),
        columns_(std::move(columns)),
        page_rows_(page_rows),
        end_(session_->Describe().end_row) {}

  void Next(const Callback<std::optional<RowBatchView>>& done) override {
    // The callback may destroy this object, so the job keeps the session alive by itself.
    session_->Submit(std::make_unique<ActionJob>(
        [this, done, session = session_] { return ReadPage(done); }, done,
        std::min(page_rows_, end_) * StagedRows::RowBytes(session_->spec(), columns_)));
  }

 private:
  absl::Status ReadPage(const Callback<std::optional<RowBatchView>>& done) {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session_->Open(std::nullopt));
    const int64_t most = std::min(page_rows_, end_ - next_);
    HASHERY_ASSIGN_OR_RETURN(const StagedRows page,
                             StagedRows::Create(context_.device, session_->spec(), columns_, most));
    int64_t count = 0;
    for (int64_t stride = std::max(2 * most, kShortestStride); count == 0 && next_ < end_;
         stride *= 2) {
      const int64_t stop = std::min(end_, next_ + stride);
      HASHERY_ASSIGN_OR_RETURN(count, table->ListRows(next_, stop, most, page.output().rows));
      next_ = stop;
    }
    if (count == 0) {
      done(std::optional<RowBatchView>());
      return absl::OkStatus();
    }
    table->ReadRows(page.output().rows, count, page.output());
    page.Download();
    HASHERY_RETURN_IF_ERROR(context_.device.Wait());
    session_->CountLaunch(context_, 1, count);
    const RowBatchView batch = page.View(count);
    if (count == most) next_ = RowAt(batch.rows, count - 1) + 1;
    done(std::optional(batch));
    return absl::OkStatus();
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  const std::vector<int> columns_;
  const int64_t page_rows_;
  // Fixed at the start, so that a scan ends however fast keys arrive.
  const int64_t end_;
  int64_t next_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Pages>> NewScan(JobContext& context,
                                               std::shared_ptr<Session> session,
                                               const ScanRequest& request) {
  const TableSpec& spec = session->spec();
  HASHERY_ASSIGN_OR_RETURN(std::vector<int> columns, spec.SelectColumns(request.columns));
  if (request.page_rows < 0) {
    return InvalidArgument("page_rows: got ", request.page_rows, ", expected at least 0");
  }
  // `page_rows` is only the most, so pages shrink to what a reply may hold.
  const int64_t row_bytes = StagedRows::RowBytes(spec, columns);
  int64_t page_rows = request.page_rows > 0 ? std::min(request.page_rows, kMaxElements)
                                            : kDefaultPageBytes / row_bytes;
  while (page_rows > 1 && !CheckReplyOfRows(context, spec, columns, page_rows).ok()) page_rows /= 2;
  HASHERY_RETURN_IF_ERROR(CheckReplyOfRows(context, spec, columns, page_rows));
  return std::make_unique<TablePages>(context, std::move(session), std::move(columns), page_rows);
}

absl::StatusOr<std::unique_ptr<Job>> NewReadRowsJob(JobContext& context,
                                                    const std::shared_ptr<Session>& session,
                                                    const ReadRowsRequest& request,
                                                    const Callback<RowBatchView>& done) {
  const TableSpec& spec = session->spec();
  HASHERY_RETURN_IF_ERROR(ValidateList("rows", request.rows, {DType::kInt64}));
  HASHERY_ASSIGN_OR_RETURN(const std::vector<int> columns, spec.SelectColumns(request.columns));
  const int64_t count = request.rows.length();
  HASHERY_RETURN_IF_ERROR(CheckReplyOfRows(context, spec, columns, count));

  const auto read = [=, &context]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session->Open(request.name));
    HASHERY_ASSIGN_OR_RETURN(const StagedRows rows,
                             StagedRows::Create(context.device, session->spec(), columns, count));
    HASHERY_ASSIGN_OR_RETURN(const Staging asked,
                             Staging::Upload(context.device, {{request.rows.data}}));
    table->ReadRows(asked.on_device<int64_t>(0), count, rows.output());
    rows.Download();
    HASHERY_RETURN_IF_ERROR(context.device.Wait());
    session->CountLaunch(context, 1, count);
    done(rows.View(count));
    return absl::OkStatus();
  };
  return std::make_unique<ActionJob>(read, done, count * StagedRows::RowBytes(spec, columns));
}

absl::StatusOr<std::unique_ptr<Job>> NewImportRowsJob(JobContext& context,
                                                      const std::shared_ptr<Session>& session,
                                                      const ImportRowsRequest& request,
                                                      const Callback<std::monostate>& done) {
  const RowBatchView& batch = request.batch;
  HASHERY_ASSIGN_OR_RETURN(KeysAndValues inputs,
                           ValidateKeysAndValues(session->spec(), batch.keys, batch.columns));
  HASHERY_RETURN_IF_ERROR(ValidateImportedRows(request));
  inputs.arrays.push_back(batch.rows.data);
  const int64_t count = batch.keys.length();
  const int64_t first_row = count == 0 ? 0 : RowAt(batch.rows, 0);
  const int64_t end_row =
      std::max(request.end_row, count == 0 ? 0 : RowAt(batch.rows, count - 1) + 1);

  const auto import = [=, name = request.name, &context]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session->Open(name));
    HASHERY_ASSIGN_OR_RETURN(const Staging staged,
                             Staging::Upload(context.device, {inputs.arrays}));
    absl::Status status =
        table->Import({staged.on_device(0), count, staged.Columns<ColumnInput>(inputs.columns, 1),
                       staged.on_device<int64_t>(inputs.arrays.size() - 1), first_row, end_row});
    status.Update(context.device.Wait());
    session->Publish();
    session->CountLaunch(context, 1, count);
    if (status.ok()) done(std::monostate{});
    return status;
  };
  return std::make_unique<ActionJob>(import, done,
                                     count * StagedRows::RowBytes(session->spec(), inputs.columns));
}

}  // namespace hashery
