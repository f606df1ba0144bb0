#include "client/cpp/occupancy_handle.h"

#include "client/cpp/calls/changes.h"
#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/occupancy_calls.h"
#include "client/cpp/calls/scans.h"
#include "client/cpp/calls/sessions.h"

namespace hashery {

const std::string& OccupancyHandle::name() const { return opened_->name(); }
const SessionInfo& OccupancyHandle::description() const { return opened_->description(); }
const OccupancySpec& OccupancyHandle::spec() const { return description().occupancy; }

OccupancyHandle OccupancyHandle::WithTimeout(
    std::optional<std::chrono::milliseconds> timeout) const {
  return {servers_->WithTimeout(timeout), opened_};
}

absl::StatusOr<InsertedScan> OccupancyHandle::Insert(const TensorInput& points,
                                                     const InsertScanOptions& sensor,
                                                     const WriteOptions& options) const {
  return RunNow(servers_, opened_, InsertScanCall(*opened_, points, sensor, options));
}

FutureOf<InsertedScan> OccupancyHandle::InsertAsync(const TensorInput& points,
                                                    const InsertScanOptions& sensor,
                                                    const WriteOptions& options) const {
  return RunLater(servers_, opened_, InsertScanCall(*opened_, points, sensor, options));
}

absl::StatusOr<CellsReply> OccupancyHandle::Find(const TensorInput& points,
                                                 const ReadOptions& options) const {
  return RunNow(servers_, opened_, MapPointsCall(*opened_, points, options));
}

FutureOf<CellsReply> OccupancyHandle::FindAsync(const TensorInput& points,
                                                const ReadOptions& options) const {
  return RunLater(servers_, opened_, MapPointsCall(*opened_, points, options));
}

absl::StatusOr<CellsReply> OccupancyHandle::FindCells(const TensorInput& cells,
                                                      const ReadOptions& options) const {
  return RunNow(servers_, opened_, MapCellsCall(*opened_, cells, options));
}

absl::StatusOr<RayHitsReply> OccupancyHandle::Raycast(const TensorInput& origins,
                                                      const TensorInput& directions,
                                                      double max_range,
                                                      const ReadOptions& options) const {
  return RunNow(servers_, opened_,
                CastRaysCall(*opened_, origins.view(), directions, max_range, options));
}

FutureOf<RayHitsReply> OccupancyHandle::RaycastAsync(const TensorInput& origins,
                                                     const TensorInput& directions,
                                                     double max_range,
                                                     const ReadOptions& options) const {
  return RunLater(servers_, opened_,
                  CastRaysCall(*opened_, origins.view(), directions, max_range, options));
}

absl::StatusOr<RayHitsReply> OccupancyHandle::RaycastFrom(const Position& origin,
                                                          const TensorInput& directions,
                                                          double max_range,
                                                          const ReadOptions& options) const {
  return RunNow(servers_, opened_, CastRaysCall(*opened_, origin, directions, max_range, options));
}

absl::StatusOr<CellScanReader> OccupancyHandle::Scan(const CellScanOptions& options) const {
  using Page = std::optional<CellsReply>;
  return CellScanReader([servers = servers_, opened = opened_, options,
                         last = absl::StatusOr<internal::CellPage>(
                             internal::CellPage())]() mutable -> absl::StatusOr<Page> {
    while (last.ok() && !last->is_last) {
      last = RunNow(servers, opened, ScanCellsCall(*opened, options, last->cursor));
      if (last.ok() && last->cells.coords.length() > 0) return Page(std::move(last->cells));
    }
    HASHERY_RETURN_IF_ERROR(last.status());
    return Page();
  });
}

absl::StatusOr<CellChangeReader> OccupancyHandle::Changes(absl::string_view since,
                                                          int64_t page_rows) const {
  auto [request, read] = BlockChangesCall(*opened_, page_rows);
  HASHERY_ASSIGN_OR_RETURN(
      const auto pages, internal::DeltaPages::Start(servers_, opened_, *std::move(request), since));
  return CellChangeReader(
      internal::Pages(std::bind_front(&internal::DeltaPages::Next, pages), read),
      [pages] { return pages->version(); });
}

absl::StatusOr<CostmapReply> OccupancyHandle::Costmap(const CostmapBounds& bounds) const {
  return RunNow(servers_, opened_, CostmapCall(*opened_, bounds));
}

FutureOf<CostmapReply> OccupancyHandle::CostmapAsync(const CostmapBounds& bounds) const {
  return RunLater(servers_, opened_, CostmapCall(*opened_, bounds));
}

absl::StatusOr<int64_t> OccupancyHandle::Erase(const CellFilter& filter) const {
  return RunNow(servers_, opened_, EraseFromMapCall(*opened_, filter));
}

absl::StatusOr<int64_t> OccupancyHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(
      const SessionInfo info,
      OpenSession(servers_->at(0), name(), SessionKind::kOccupancy, opened_->expectation()));
  return info.size;
}

absl::Status OccupancyHandle::Rename(absl::string_view new_name,
                                     const RenameOptions& options) const {
  return RenameOn(*servers_, name(), new_name, options, opened_.get());
}

}  // namespace hashery
