#pragma once

#include <span>
#include <utility>
#include <vector>

#include "client/cpp/calls/messages.h"
#include "client/cpp/calls/opened_session.h"
#include "client/cpp/client.h"

// Each call with tensors is described once, by its typed request and by how to read its reply. It
// is then run at once, on a worker, or in a pipeline. Request ids, receipts, splitting and shards
// all follow from the declarations in the .proto files.

namespace hashery::internal {

template <typename Result>
struct DataCall {
  using Read = Result (*)(Answer&);

  DataCall(Request&& built, Read read_reply) : request(std::move(built)), read(read_reply) {}
  // A call that was refused before it was sent.
  DataCall(absl::Status refusal) : request(std::move(refusal)) {}  // NOLINT(*-explicit-constructor)

  absl::StatusOr<Request> request;
  Read read = nullptr;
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
// This and VoxelChangesCall are for DeltaPages.
CallFor<RowChanges> ChangesCall(const OpenedSession& table, const ScanOptions& options);
absl::StatusOr<ScanRequest> TableScan(const OpenedSession& table, const ScanOptions& options);
absl::StatusOr<FindReply> ReadFound(Answer& answer);
absl::StatusOr<RowsReply> ReadRowBatch(Answer& answer);
// These two flatten the keys' leading axes, in the keys and in values that start with them.
absl::Status AddKeys(const TensorInput& keys, const TableSpec& table, Request& request,
                     v1::Tensor* field);
TensorView FlatLikeKeys(TensorView values, const TensorView& keys, const TableSpec& table);

CallFor<PoolReply> PoolCall(const OpenedSession& table, const TensorInput& keys, const Bags& bags,
                            const PoolOptions& options);
CallFor<UpdateReply> UpdateCall(const OpenedSession& table, const TensorInput& keys,
                                const TensorInput& gradients, const UpdateRule& rule,
                                const Bags& bags, const UpdateOptions& options);
absl::StatusOr<PoolReply> ReadPooled(Answer& answer);
absl::StatusOr<UpdateReply> ReadUpdated(Answer& answer);

CallFor<InsertedPoints> InsertPointsCall(const OpenedSession& grid, const TensorInput& points,
                                         const InsertPointsOptions& placement,
                                         const WriteOptions& options);
CallFor<VoxelsReply> FindPointsCall(const OpenedSession& grid, const TensorInput& points,
                                    const ReadOptions& options);
CallFor<VoxelsReply> FindCellsCall(const OpenedSession& grid, const TensorInput& cells,
                                   const ReadOptions& options);
CallFor<VoxelsReply> NearestCall(const OpenedSession& grid, const TensorInput& points,
                                 double radius, std::optional<int32_t> k,
                                 const ReadOptions& options);
CallFor<Registration> RegisterCall(const OpenedSession& grid, const TensorInput& points,
                                   const RegisterOptions& how, const ReadOptions& options);
CallFor<MergedVoxels> MergeVoxelsCall(const OpenedSession& grid, const GridSpec& source,
                                      const TensorInput& cells, const TensorInput& states,
                                      const std::optional<Pose>& pose, const WriteOptions& options);
CallFor<EraseVoxelsReply> EraseVoxelsCall(const OpenedSession& grid, const VoxelFilter& filter);
CallFor<EraseVoxelsReply> EraseCellsCall(const OpenedSession& grid, const TensorInput& cells,
                                         const WriteOptions& options);
CallFor<VoxelizeReply> VoxelizeCall(const TensorInput& points, const VoxelizeSettings& settings,
                                    std::span<const int64_t> row_splits,
                                    const ReadOptions& options);
CallFor<VoxelChanges> VoxelChangesCall(const OpenedSession& grid, int64_t page_rows);
ScanRequest GridScan(const OpenedSession& grid, const VoxelScanOptions& options);
absl::StatusOr<VoxelsReply> ReadVoxelBatch(Answer& answer);

// The size of the reply buffer for a scan's page, whose tensors have these bytes for each row.
int64_t PageBytes(const std::vector<int64_t>& widths, int64_t page_rows);

// Makes a list of points such as [H, W, k], where a point needs `columns` values. It refuses points
// that look transposed, which the server cannot see once they are flattened or split.
absl::StatusOr<TensorView> FlatPoints(const TensorView& points, int64_t columns);

// The server takes lists. This makes one axis of a tensor's first `count`, with no copy, and leaves
// an unsound tensor as it is.
TensorView JoinAxes(TensorView tensor, size_t count);

}  // namespace hashery::internal
