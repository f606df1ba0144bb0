#include "client/cpp/calls/occupancy_calls.h"

#include "proto/convert.h"

namespace hashery::internal {
namespace {

// Of a cell's coords and log-odds.
std::vector<int64_t> CellWidths() { return {3 * sizeof(int32_t), sizeof(float)}; }

absl::Status AddPositions(absl::string_view name, const TensorView& positions, Request& request,
                          v1::Tensor* field) {
  HASHERY_ASSIGN_OR_RETURN(TensorView list, FlatPoints(positions, 3));
  return request.Add(name, std::move(list), field);
}

absl::StatusOr<CellsReply> ReadCellBatch(Answer& answer) {
  const v1::CellBatch& message = answer.outcome.find_cells();
  return CellsReply{answer.Take(message.coords()), answer.Take(message.log_odds())};
}

}  // namespace

CallFor<InsertedScan> InsertScanCall(const OpenedSession& map, const TensorInput& points,
                                     const InsertScanOptions& sensor, const WriteOptions& options) {
  Request request{.stream = options.stream, .expectation = map.expectation()};
  v1::InsertScanRequest& insert = *request.operation.mutable_insert_scan();
  insert.set_name(map.name());
  ToProto(sensor, &insert);
  HASHERY_RETURN_IF_ERROR(AddPositions("points", points.view(), request, insert.mutable_points()));
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<InsertedScan> {
            return FromProto(answer.outcome.insert_scan());
          }};
}

CallFor<CellsReply> MapPointsCall(const OpenedSession& map, const TensorInput& points,
                                  const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = map.expectation()};
  v1::FindCellsRequest& find = *request.operation.mutable_find_cells();
  find.set_name(map.name());
  HASHERY_RETURN_IF_ERROR(AddPositions("points", points.view(), request, find.mutable_points()));
  request.ExpectReply(CellWidths());
  return {std::move(request), ReadCellBatch};
}

CallFor<CellsReply> MapCellsCall(const OpenedSession& map, const TensorInput& cells,
                                 const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = map.expectation()};
  v1::FindCellsRequest& find = *request.operation.mutable_find_cells();
  find.set_name(map.name());
  HASHERY_RETURN_IF_ERROR(request.Add("cells", cells.view(), find.mutable_cells()));
  request.ExpectReply(CellWidths());
  return {std::move(request), ReadCellBatch};
}

CallFor<RayHitsReply> CastRaysCall(const OpenedSession& map,
                                   const std::variant<TensorView, Position>& origins,
                                   const TensorInput& directions, double max_range,
                                   const ReadOptions& options) {
  Request request{.stream = options.stream, .expectation = map.expectation()};
  v1::CastRaysRequest& cast = *request.operation.mutable_cast_rays();
  cast.set_name(map.name());
  cast.set_max_range(max_range);
  HASHERY_RETURN_IF_ERROR(
      AddPositions("directions", directions.view(), request, cast.mutable_directions()));
  if (const auto* one = std::get_if<Position>(&origins)) {
    cast.mutable_origin()->Assign(one->begin(), one->end());
  } else {
    HASHERY_RETURN_IF_ERROR(
        AddPositions("origins", std::get<TensorView>(origins), request, cast.mutable_origins()));
  }
  request.ExpectReply({sizeof(bool), 3 * sizeof(int32_t), sizeof(double)});
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<RayHitsReply> {
            const v1::RayHits& hits = answer.outcome.cast_rays();
            return RayHitsReply{answer.Take(hits.found()), answer.Take(hits.coords()),
                                answer.Take(hits.distances())};
          }};
}

CallFor<CellPage> ScanCellsCall(const OpenedSession& map, const CellScanOptions& options,
                                const std::optional<v1::CellCursor>& cursor) {
  Request request{.expectation = map.expectation()};
  v1::ScanCellsRequest& scan = *request.operation.mutable_scan_cells();
  scan.set_name(map.name());
  scan.set_page_rows(options.page_rows);
  ToProto(options.filter, scan.mutable_filter());
  if (cursor) *scan.mutable_cursor() = *cursor;
  request.reply_bytes = PageBytes(CellWidths(), options.page_rows);
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<CellPage> {
            const v1::CellPage& page = answer.outcome.scan_cells();
            return CellPage{{answer.Take(page.coords()), answer.Take(page.log_odds())},
                            page.cursor(),
                            !page.has_cursor()};
          }};
}

CallFor<CellChanges> BlockChangesCall(const OpenedSession& map, int64_t page_rows) {
  Request request;
  v1::ReadBlockChangesRequest& read = *request.operation.mutable_read_block_changes();
  read.set_name(map.name());
  read.mutable_query()->set_page_rows(page_rows);
  request.reply_bytes = PageBytes({3 * sizeof(int32_t), kBlockCells * sizeof(float)}, page_rows);
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<CellChanges> {
            const v1::BlockChanges& page = answer.outcome.read_block_changes();
            return CellChanges{answer.Take(page.blocks()), answer.Take(page.block_log_odds()),
                               answer.Take(page.erased_blocks())};
          }};
}

CallFor<CostmapReply> CostmapCall(const OpenedSession& map, const CostmapBounds& bounds) {
  Request request{.expectation = map.expectation()};
  request.operation.mutable_read_costmap()->set_name(map.name());
  ToProto(bounds, request.operation.mutable_read_costmap());
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<CostmapReply> {
            const v1::Costmap& costmap = answer.outcome.read_costmap();
            if (costmap.origin_size() != 2 || costmap.cells().shape_size() != 2) {
              return absl::InternalError("the server's reply is not a costmap");
            }
            return CostmapReply{answer.Take(costmap.cells()),
                                {costmap.origin(0), costmap.origin(1)},
                                costmap.resolution()};
          }};
}

CallFor<int64_t> EraseFromMapCall(const OpenedSession& map, const CellFilter& filter) {
  Request request{.expectation = map.expectation()};
  request.operation.mutable_erase_cells()->set_name(map.name());
  ToProto(filter, request.operation.mutable_erase_cells()->mutable_filter());
  return {std::move(request), [](Answer& answer) -> absl::StatusOr<int64_t> {
            return answer.outcome.erase_cells().count();
          }};
}

}  // namespace hashery::internal
