#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "client/cpp/calls/opened_session.h"
#include "client/cpp/calls/page_stream.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/client.h"
#include "client/cpp/transport/connection.h"

// Each call for data is described once, and then run at once, on a worker, or in a pipeline.

namespace hashery::internal {

template <typename Result>
struct DataCall {
  absl::StatusOr<Request> request;
  Result (*read)(Answer&);
};
template <typename Reply>
using CallFor = DataCall<absl::StatusOr<Reply>>;

CallFor<InsertReply> InsertCall(const OpenedSession& table, const TensorInput& keys,
                                const ColumnInputs& columns, const InsertOptions& options);
CallFor<FindReply> FindCall(const OpenedSession& table, const TensorInput& keys,
                            const FindOptions& options);
CallFor<EraseReply> EraseCall(const OpenedSession& table, const TensorInput& keys,
                              const WriteOptions& options);
CallFor<RowsReply> ReadRowsCall(const OpenedSession& table, const TensorInput& rows,
                                const FindOptions& options);
DataCall<absl::Status> ImportRowsCall(const OpenedSession& table, const RowBatchView& batch,
                                      const ImportRowsOptions& options);
// Makes one call of several FindCalls.
CallFor<std::vector<FindReply>> FindManyCall(std::span<const CallFor<FindReply>> finds);
absl::StatusOr<ScanRequest> TableScan(const OpenedSession& table, const ScanOptions& options);
absl::StatusOr<RowsReply> ReadRowBatch(Answer& answer);

CallFor<InsertedPoints> InsertPointsCall(const OpenedSession& grid, const TensorInput& points,
                                         const InsertPointsOptions& placement,
                                         const WriteOptions& options);
CallFor<VoxelsReply> FindPointsCall(const OpenedSession& grid, const TensorInput& points,
                                    const ReadOptions& options);
CallFor<VoxelsReply> FindCellsCall(const OpenedSession& grid, const TensorInput& cells,
                                   const ReadOptions& options);
CallFor<VoxelsReply> NearestCall(const OpenedSession& grid, const TensorInput& points,
                                 double radius, const ReadOptions& options);
CallFor<EraseVoxelsReply> EraseVoxelsCall(const OpenedSession& grid, const VoxelFilter& filter);
CallFor<EraseVoxelsReply> EraseCellsCall(const OpenedSession& grid, const TensorInput& cells,
                                         const WriteOptions& options);
CallFor<VoxelizeReply> VoxelizeCall(const TensorInput& points, const VoxelizeSettings& settings,
                                    std::span<const int64_t> row_splits,
                                    const ReadOptions& options);
ScanRequest GridScan(const OpenedSession& grid, const VoxelScanOptions& options);
absl::StatusOr<VoxelsReply> ReadVoxelBatch(Answer& answer);

// The room for a scan's page, whose tensors have these bytes for each row.
int64_t PageBytes(const std::vector<int64_t>& widths, int64_t page_rows);

template <typename Result>
Result RunNow(const Connection& connection, DataCall<Result> call) {
  HASHERY_RETURN_IF_ERROR(call.request.status());
  HASHERY_ASSIGN_OR_RETURN(Answer answer, Execute(connection, *call.request));
  return call.read(answer);
}

// Makes a Future ready.
using Fulfil = std::function<void(absl::StatusOr<Answer>)>;

template <typename Result>
std::pair<Future<Result>, Fulfil> Promise(Result (*read)(Answer&)) {
  const auto promise = std::make_shared<std::promise<Result>>();
  return {Future(promise->get_future()), [promise, read](absl::StatusOr<Answer> answer) {
            promise->set_value(answer.ok() ? read(*answer) : Result(answer.status()));
          }};
}

void ExecuteLater(std::shared_ptr<const Connection> connection, absl::StatusOr<Request> request,
                  Fulfil fulfil);

template <typename Result>
Future<Result> RunLater(std::shared_ptr<const Connection> connection, DataCall<Result> call) {
  auto [future, fulfil] = Promise(call.read);
  ExecuteLater(std::move(connection), std::move(call.request), std::move(fulfil));
  return std::move(future);
}

// Runs any blocking call on one of the connection's workers.
template <typename Work, typename Result = std::invoke_result_t<Work&>>
Future<Result> RunOnWorker(const Connection& connection, Work work) {
  const auto promise = std::make_shared<std::promise<Result>>();
  Future future(promise->get_future());
  connection.transport().workers().Run([work = std::optional(std::move(work)), promise]() mutable {
    Result result = (*work)();
    // The caller may free its stream or end the program as soon as it has the result.
    work.reset();
    promise->set_value(std::move(result));
  });
  return future;
}

// What a PageReader reads from. `read` makes a page of an answer.
template <typename Page>
auto Pages(const std::shared_ptr<const Connection>& connection, ScanRequest request,
           absl::StatusOr<Page> (*read)(Answer&)) {
  auto stream = std::make_shared<PageStream>(connection, std::move(request));
  return [stream = std::move(stream), read]() -> absl::StatusOr<std::optional<Page>> {
    Answer answer;
    HASHERY_ASSIGN_OR_RETURN(const bool more, stream->Next(answer));
    std::optional<Page> page;
    if (more) {
      HASHERY_ASSIGN_OR_RETURN(page, read(answer));
    }
    return page;
  };
}

}  // namespace hashery::internal
