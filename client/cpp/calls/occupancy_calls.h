#pragma once

#include <optional>
#include <variant>

#include "client/cpp/calls/data_calls.h"

// As data_calls.h, for occupancy maps.

namespace hashery::internal {

struct CellPage {
  CellsReply cells;
  std::optional<v1::CellCursor> cursor;
  bool is_last = false;
};

CallFor<InsertedScan> InsertScanCall(const OpenedSession& map, const TensorInput& points,
                                     const InsertScanOptions& sensor, const WriteOptions& options);
CallFor<CellsReply> MapPointsCall(const OpenedSession& map, const TensorInput& points,
                                  const ReadOptions& options);
CallFor<CellsReply> MapCellsCall(const OpenedSession& map, const TensorInput& cells,
                                 const ReadOptions& options);
CallFor<RayHitsReply> CastRaysCall(const OpenedSession& map,
                                   const std::variant<TensorView, Position>& origins,
                                   const TensorInput& directions, double max_range,
                                   const ReadOptions& options);
CallFor<CellPage> ScanCellsCall(const OpenedSession& map, const CellScanOptions& options,
                                const std::optional<v1::CellCursor>& cursor);
CallFor<CellChanges> BlockChangesCall(const OpenedSession& map, int64_t page_rows);
CallFor<CostmapReply> CostmapCall(const OpenedSession& map, const CostmapBounds& bounds);
CallFor<int64_t> EraseFromMapCall(const OpenedSession& map, const CellFilter& filter);

}  // namespace hashery::internal
