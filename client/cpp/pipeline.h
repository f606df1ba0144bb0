#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "client/cpp/grid_handle.h"
#include "client/cpp/many_tables.h"
#include "client/cpp/occupancy_handle.h"
#include "client/cpp/table_handle.h"
#include "client/cpp/voxelize_reply.h"

namespace hashery {

namespace internal {
class PipelineQueues;
}  // namespace internal

// Sends calls without waiting for each. They take effect, and their futures become ready, in the
// order of submission, and one that fails does not stop the rest. Copies share the order, and any
// number of threads may submit. Each call is that of the handle or of the Client, and handles must
// come from the pipeline's Client, whose timeout holds. With shards, the order holds on each.
//
// After a lost connection, calls are sent again and writes apply once. Where that would break the
// order, because a later write to the same session was in flight, a call fails instead:
// - a read, with kUnavailable;
// - an insert with return_columns or a pool that inserts, with kUnavailable and a message that it
//   was applied;
// - a write that was not applied while the later one was, with kAborted.
class Pipeline {
 public:
  FutureOf<InsertReply> Insert(const TableHandle& table, const TensorInput& keys,
                               const ColumnInputs& columns = {},
                               const InsertOptions& options = {}) const;
  FutureOf<FindReply> Find(const TableHandle& table, const TensorInput& keys,
                           const FindOptions& options = {}) const;
  FutureOf<EraseReply> Erase(const TableHandle& table, const TensorInput& keys,
                             const WriteOptions& options = {}) const;
  FutureOf<RowsReply> ReadRows(const TableHandle& table, const TensorInput& rows,
                               const FindOptions& options = {}) const;
  Future<absl::Status> ImportRows(const TableHandle& table, const RowBatchView& batch,
                                  const ImportRowsOptions& options = {}) const;
  FutureOf<PoolReply> Pool(const TableHandle& table, const TensorInput& keys, const Bags& bags = {},
                           const PoolOptions& options = {}) const;
  FutureOf<UpdateReply> Update(const TableHandle& table, const TensorInput& keys,
                               const TensorInput& gradients, const UpdateRule& rule,
                               const Bags& bags = {}, const UpdateOptions& options = {}) const;

  // Each of these is sent once the calls before it have ended, and those after it wait for its end.
  FutureOf<std::vector<FindReply>> FindMany(std::vector<Lookup> lookups) const;
  FutureOf<std::vector<PoolReply>> PoolMany(std::vector<PoolLookup> lookups) const;
  FutureOf<std::vector<UpdateReply>> UpdateMany(std::vector<TableUpdate> updates) const;

  FutureOf<InsertedPoints> Insert(const GridHandle& grid, const TensorInput& points,
                                  const InsertPointsOptions& placement = {},
                                  const WriteOptions& options = {}) const;
  FutureOf<VoxelsReply> Find(const GridHandle& grid, const TensorInput& points,
                             const ReadOptions& options = {}) const;
  FutureOf<VoxelsReply> FindCells(const GridHandle& grid, const TensorInput& cells,
                                  const ReadOptions& options = {}) const;
  FutureOf<VoxelsReply> Nearest(const GridHandle& grid, const TensorInput& points, double radius,
                                const ReadOptions& options = {}) const;
  FutureOf<VoxelsReply> NearestK(const GridHandle& grid, const TensorInput& points, double radius,
                                 int32_t k, const ReadOptions& options = {}) const;
  FutureOf<Registration> Register(const GridHandle& grid, const TensorInput& points,
                                  const RegisterOptions& how = {},
                                  const ReadOptions& options = {}) const;
  FutureOf<EraseVoxelsReply> Erase(const GridHandle& grid, const VoxelFilter& filter) const;
  FutureOf<EraseVoxelsReply> EraseCells(const GridHandle& grid, const TensorInput& cells,
                                        const WriteOptions& options = {}) const;

  FutureOf<InsertedScan> Insert(const OccupancyHandle& map, const TensorInput& points,
                                const InsertScanOptions& sensor = {},
                                const WriteOptions& options = {}) const;
  FutureOf<CellsReply> Find(const OccupancyHandle& map, const TensorInput& points,
                            const ReadOptions& options = {}) const;
  FutureOf<RayHitsReply> Raycast(const OccupancyHandle& map, const TensorInput& origins,
                                 const TensorInput& directions, double max_range,
                                 const ReadOptions& options = {}) const;
  FutureOf<CostmapReply> Costmap(const OccupancyHandle& map, const CostmapBounds& bounds) const;
  FutureOf<int64_t> Erase(const OccupancyHandle& map, const CellFilter& filter) const;

  FutureOf<VoxelizeReply> Voxelize(const TensorInput& points, const VoxelizeSettings& settings,
                                   std::span<const int64_t> row_splits = {},
                                   const ReadOptions& options = {}) const;

 private:
  friend class Client;
  explicit Pipeline(std::shared_ptr<internal::PipelineQueues> queues)
      : queues_(std::move(queues)) {}

  std::shared_ptr<internal::PipelineQueues> queues_;
};

}  // namespace hashery
