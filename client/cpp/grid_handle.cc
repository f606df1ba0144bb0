#include "client/cpp/grid_handle.h"

#include "client/cpp/calls/changes.h"
#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/scans.h"
#include "client/cpp/calls/sessions.h"

namespace hashery {

const std::string& GridHandle::name() const { return opened_->name(); }
const SessionInfo& GridHandle::description() const { return opened_->description(); }
const GridSpec& GridHandle::spec() const { return opened_->grid(); }

GridHandle GridHandle::WithTimeout(std::optional<std::chrono::milliseconds> timeout) const {
  GridHandle copy = *this;
  copy.servers_ = servers_->WithTimeout(timeout);
  return copy;
}

absl::StatusOr<InsertedPoints> GridHandle::Insert(const TensorInput& points,
                                                  const InsertPointsOptions& placement,
                                                  const WriteOptions& options) const {
  return RunNow(servers_, opened_,
                internal::InsertPointsCall(*opened_, points, placement, options));
}

FutureOf<InsertedPoints> GridHandle::InsertAsync(const TensorInput& points,
                                                 const InsertPointsOptions& placement,
                                                 const WriteOptions& options) const {
  return RunLater(servers_, opened_,
                  internal::InsertPointsCall(*opened_, points, placement, options));
}

absl::StatusOr<VoxelsReply> GridHandle::Find(const TensorInput& points,
                                             const ReadOptions& options) const {
  return RunNow(servers_, opened_, internal::FindPointsCall(*opened_, points, options));
}

FutureOf<VoxelsReply> GridHandle::FindAsync(const TensorInput& points,
                                            const ReadOptions& options) const {
  return RunLater(servers_, opened_, internal::FindPointsCall(*opened_, points, options));
}

absl::StatusOr<VoxelsReply> GridHandle::FindCells(const TensorInput& cells,
                                                  const ReadOptions& options) const {
  return RunNow(servers_, opened_, internal::FindCellsCall(*opened_, cells, options));
}

FutureOf<VoxelsReply> GridHandle::FindCellsAsync(const TensorInput& cells,
                                                 const ReadOptions& options) const {
  return RunLater(servers_, opened_, internal::FindCellsCall(*opened_, cells, options));
}

absl::StatusOr<VoxelsReply> GridHandle::Nearest(const TensorInput& points, double radius,
                                                const ReadOptions& options) const {
  return RunNow(servers_, opened_, internal::NearestCall(*opened_, points, radius, options));
}

FutureOf<VoxelsReply> GridHandle::NearestAsync(const TensorInput& points, double radius,
                                               const ReadOptions& options) const {
  return RunLater(servers_, opened_, internal::NearestCall(*opened_, points, radius, options));
}

absl::StatusOr<EraseVoxelsReply> GridHandle::Erase(const VoxelFilter& filter) const {
  return RunNow(servers_, opened_, internal::EraseVoxelsCall(*opened_, filter));
}

FutureOf<EraseVoxelsReply> GridHandle::EraseAsync(const VoxelFilter& filter) const {
  return RunLater(servers_, opened_, internal::EraseVoxelsCall(*opened_, filter));
}

absl::StatusOr<EraseVoxelsReply> GridHandle::EraseCells(const TensorInput& cells,
                                                        const WriteOptions& options) const {
  return RunNow(servers_, opened_, internal::EraseCellsCall(*opened_, cells, options));
}

FutureOf<EraseVoxelsReply> GridHandle::EraseCellsAsync(const TensorInput& cells,
                                                       const WriteOptions& options) const {
  return RunLater(servers_, opened_, internal::EraseCellsCall(*opened_, cells, options));
}

absl::StatusOr<VoxelScanReader> GridHandle::Scan(const VoxelScanOptions& options) const {
  HASHERY_ASSIGN_OR_RETURN(auto next, StartScan(servers_, opened_, GridScan(*opened_, options)));
  return VoxelScanReader(internal::Pages(std::move(next), internal::ReadVoxelBatch));
}

absl::StatusOr<VoxelChangeReader> GridHandle::Changes(absl::string_view since,
                                                      int64_t page_rows) const {
  auto [request, read] = internal::VoxelChangesCall(*opened_, page_rows);
  HASHERY_ASSIGN_OR_RETURN(
      const auto pages, internal::DeltaPages::Start(servers_, opened_, *std::move(request), since));
  return VoxelChangeReader(
      internal::Pages(std::bind_front(&internal::DeltaPages::Next, pages), read),
      [pages] { return pages->version(); });
}

absl::StatusOr<int64_t> GridHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(
      const SessionInfo info,
      internal::OpenSession(servers_->at(0), name(), SessionKind::kGrid, opened_->expectation()));
  return info.size;
}

absl::Status GridHandle::Rename(absl::string_view new_name, const RenameOptions& options) const {
  return RenameOn(*servers_, name(), new_name, options, opened_.get());
}

}  // namespace hashery
