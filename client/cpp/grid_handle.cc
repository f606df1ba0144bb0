#include "client/cpp/grid_handle.h"

#include "client/cpp/calls/changes.h"
#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/scans.h"
#include "client/cpp/calls/sessions.h"

namespace hashery {
namespace {

void AppendEntries(const TensorView& page, Tensor& all) {
  all.data.append(reinterpret_cast<const char*>(page.data.data()), page.data.size());
  all.type.shape.front() += page.length();
}

}  // namespace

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
  return RunNow(servers_, opened_, internal::NearestCall(*opened_, points, radius, {}, options));
}

FutureOf<VoxelsReply> GridHandle::NearestAsync(const TensorInput& points, double radius,
                                               const ReadOptions& options) const {
  return RunLater(servers_, opened_, internal::NearestCall(*opened_, points, radius, {}, options));
}

absl::StatusOr<VoxelsReply> GridHandle::NearestK(const TensorInput& points, double radius,
                                                 int32_t k, const ReadOptions& options) const {
  return RunNow(servers_, opened_, internal::NearestCall(*opened_, points, radius, k, options));
}

FutureOf<VoxelsReply> GridHandle::NearestKAsync(const TensorInput& points, double radius, int32_t k,
                                                const ReadOptions& options) const {
  return RunLater(servers_, opened_, internal::NearestCall(*opened_, points, radius, k, options));
}

absl::StatusOr<Registration> GridHandle::Register(const TensorInput& points,
                                                  const RegisterOptions& how,
                                                  const ReadOptions& options) const {
  return RunNow(servers_, opened_, internal::RegisterCall(*opened_, points, how, options));
}

FutureOf<Registration> GridHandle::RegisterAsync(const TensorInput& points,
                                                 const RegisterOptions& how,
                                                 const ReadOptions& options) const {
  return RunLater(servers_, opened_, internal::RegisterCall(*opened_, points, how, options));
}

absl::StatusOr<MergedVoxels> GridHandle::Merge(const GridHandle& other,
                                               const std::optional<Pose>& pose,
                                               const WriteOptions& options) const {
  // States mean nothing without their definition, so both must come from one and the same grid.
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo source, other.Describe());
  Tensor cells{{DType::kInt32, {0, 3}}}, states{{DType::kUint64, {0, source.grid.state_words()}}};
  HASHERY_ASSIGN_OR_RETURN(VoxelScanReader scan, other.Scan({.with_states = true}));
  for (;;) {
    HASHERY_ASSIGN_OR_RETURN(const std::optional<VoxelsReply> page, scan.Next());
    if (!page) break;
    AppendEntries(page->coords.view(), cells);
    AppendEntries(page->states.view(), states);
  }
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo after, other.Describe());
  if (after.id != source.id) {
    return absl::AbortedError(absl::StrCat(
        "grid \"", other.name(), "\" was replaced while it was read; nothing was merged"));
  }
  return MergeVoxels(source.grid, cells.view(), states.view(), pose, options);
}

absl::StatusOr<MergedVoxels> GridHandle::MergeVoxels(const GridSpec& source,
                                                     const TensorInput& cells,
                                                     const TensorInput& states,
                                                     const std::optional<Pose>& pose,
                                                     const WriteOptions& options) const {
  return RunNow(servers_, opened_,
                internal::MergeVoxelsCall(*opened_, source, cells, states, pose, options));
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

absl::StatusOr<SessionInfo> GridHandle::Describe() const {
  return internal::OpenSession(servers_->at(0), name(), SessionKind::kGrid, opened_->expectation());
}

absl::StatusOr<int64_t> GridHandle::Size() const {
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo info, Describe());
  return info.size;
}

absl::Status GridHandle::Rename(absl::string_view new_name, const RenameOptions& options) const {
  return RenameOn(*servers_, name(), new_name, options, opened_.get());
}

}  // namespace hashery
