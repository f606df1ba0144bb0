#include "client/cpp/pipeline.h"

#include "client/cpp/calls/occupancy_calls.h"
#include "client/cpp/calls/pipeline_queues.h"

namespace hashery {

Pipeline Client::NewPipeline() const {
  return Pipeline(std::make_shared<internal::PipelineQueues>(servers_));
}

FutureOf<InsertReply> Pipeline::Insert(const TableHandle& table, const TensorInput& keys,
                                       const ColumnInputs& columns,
                                       const InsertOptions& options) const {
  return queues_->Submit(*table.servers_, table.opened_,
                         internal::InsertCall(*table.opened_, keys, columns, options));
}

FutureOf<FindReply> Pipeline::Find(const TableHandle& table, const TensorInput& keys,
                                   const FindOptions& options) const {
  return queues_->Submit(*table.servers_, table.opened_,
                         internal::FindCall(*table.opened_, keys, options));
}

FutureOf<EraseReply> Pipeline::Erase(const TableHandle& table, const TensorInput& keys,
                                     const WriteOptions& options) const {
  return queues_->Submit(*table.servers_, table.opened_,
                         internal::EraseCall(*table.opened_, keys, options));
}

FutureOf<RowsReply> Pipeline::ReadRows(const TableHandle& table, const TensorInput& rows,
                                       const FindOptions& options) const {
  return queues_->Submit(*table.servers_, table.opened_,
                         internal::ReadRowsCall(*table.opened_, rows, options));
}

Future<absl::Status> Pipeline::ImportRows(const TableHandle& table, const RowBatchView& batch,
                                          const ImportRowsOptions& options) const {
  return queues_->Submit(*table.servers_, table.opened_,
                         internal::ImportRowsCall(*table.opened_, batch, options));
}

FutureOf<PoolReply> Pipeline::Pool(const TableHandle& table, const TensorInput& keys,
                                   const Bags& bags, const PoolOptions& options) const {
  return queues_->Submit(*table.servers_, table.opened_,
                         internal::PoolCall(*table.opened_, keys, bags, options));
}

FutureOf<UpdateReply> Pipeline::Update(const TableHandle& table, const TensorInput& keys,
                                       const TensorInput& gradients, const UpdateRule& rule,
                                       const Bags& bags, const UpdateOptions& options) const {
  return queues_->Submit(
      *table.servers_, table.opened_,
      internal::UpdateCall(*table.opened_, keys, gradients, rule, bags, options));
}

FutureOf<std::vector<FindReply>> Pipeline::FindMany(std::vector<Lookup> lookups) const {
  return queues_->SubmitAlone([client = Client(queues_->servers()), lookups = std::move(lookups)] {
    return client.FindMany(lookups);
  });
}

FutureOf<std::vector<PoolReply>> Pipeline::PoolMany(std::vector<PoolLookup> lookups) const {
  return queues_->SubmitAlone([client = Client(queues_->servers()), lookups = std::move(lookups)] {
    return client.PoolMany(lookups);
  });
}

FutureOf<std::vector<UpdateReply>> Pipeline::UpdateMany(std::vector<TableUpdate> updates) const {
  return queues_->SubmitAlone([client = Client(queues_->servers()), updates = std::move(updates)] {
    return client.UpdateMany(updates);
  });
}

FutureOf<InsertedPoints> Pipeline::Insert(const GridHandle& grid, const TensorInput& points,
                                          const InsertPointsOptions& placement,
                                          const WriteOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::InsertPointsCall(*grid.opened_, points, placement, options));
}

FutureOf<VoxelsReply> Pipeline::Find(const GridHandle& grid, const TensorInput& points,
                                     const ReadOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::FindPointsCall(*grid.opened_, points, options));
}

FutureOf<VoxelsReply> Pipeline::FindCells(const GridHandle& grid, const TensorInput& cells,
                                          const ReadOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::FindCellsCall(*grid.opened_, cells, options));
}

FutureOf<VoxelsReply> Pipeline::Nearest(const GridHandle& grid, const TensorInput& points,
                                        double radius, const ReadOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::NearestCall(*grid.opened_, points, radius, {}, options));
}

FutureOf<VoxelsReply> Pipeline::NearestK(const GridHandle& grid, const TensorInput& points,
                                         double radius, int32_t k,
                                         const ReadOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::NearestCall(*grid.opened_, points, radius, k, options));
}

FutureOf<Registration> Pipeline::Register(const GridHandle& grid, const TensorInput& points,
                                          const RegisterOptions& how,
                                          const ReadOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::RegisterCall(*grid.opened_, points, how, options));
}

FutureOf<EraseVoxelsReply> Pipeline::Erase(const GridHandle& grid,
                                           const VoxelFilter& filter) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::EraseVoxelsCall(*grid.opened_, filter));
}

FutureOf<EraseVoxelsReply> Pipeline::EraseCells(const GridHandle& grid, const TensorInput& cells,
                                                const WriteOptions& options) const {
  return queues_->Submit(*grid.servers_, grid.opened_,
                         internal::EraseCellsCall(*grid.opened_, cells, options));
}

FutureOf<InsertedScan> Pipeline::Insert(const OccupancyHandle& map, const TensorInput& points,
                                        const InsertScanOptions& sensor,
                                        const WriteOptions& options) const {
  return queues_->Submit(*map.servers_, map.opened_,
                         internal::InsertScanCall(*map.opened_, points, sensor, options));
}

FutureOf<CellsReply> Pipeline::Find(const OccupancyHandle& map, const TensorInput& points,
                                    const ReadOptions& options) const {
  return queues_->Submit(*map.servers_, map.opened_,
                         internal::MapPointsCall(*map.opened_, points, options));
}

FutureOf<RayHitsReply> Pipeline::Raycast(const OccupancyHandle& map, const TensorInput& origins,
                                         const TensorInput& directions, double max_range,
                                         const ReadOptions& options) const {
  return queues_->Submit(
      *map.servers_, map.opened_,
      internal::CastRaysCall(*map.opened_, origins.view(), directions, max_range, options));
}

FutureOf<CostmapReply> Pipeline::Costmap(const OccupancyHandle& map,
                                         const CostmapBounds& bounds) const {
  return queues_->Submit(*map.servers_, map.opened_, internal::CostmapCall(*map.opened_, bounds));
}

FutureOf<int64_t> Pipeline::Erase(const OccupancyHandle& map, const CellFilter& filter) const {
  return queues_->Submit(*map.servers_, map.opened_,
                         internal::EraseFromMapCall(*map.opened_, filter));
}

FutureOf<VoxelizeReply> Pipeline::Voxelize(const TensorInput& points,
                                           const VoxelizeSettings& settings,
                                           std::span<const int64_t> row_splits,
                                           const ReadOptions& options) const {
  return queues_->Submit(*queues_->servers(), nullptr,
                         internal::VoxelizeCall(points, settings, row_splits, options));
}

}  // namespace hashery
