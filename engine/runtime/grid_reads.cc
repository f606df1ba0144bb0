#include "engine/runtime/grid_jobs.h"
#include "engine/runtime/inputs.h"
#include "engine/runtime/row_scan.h"
#include "engine/runtime/staged_voxels.h"
#include "engine/runtime/validation.h"

namespace hashery {
namespace {

using Where = FindVoxelsRequest::Where;

struct VoxelPageReader {
  using Page = VoxelBatchView;

  absl::StatusOr<StagedVoxels> Allocate(int64_t most) const {
    return StagedVoxels::Create(context, spec, most, /*distances=*/false);
  }
  absl::StatusOr<int64_t> List(Table& table, int64_t first, int64_t end, int64_t most,
                               const StagedVoxels& page) const {
    return Grid(context.device, spec, table).List(filter, first, end, most, page.output());
  }
  void Read(Table& table, int64_t count, const StagedVoxels& page) const {
    Grid(context.device, spec, table).Read(count, page.output());
  }

  JobContext& context;
  const GridSpec& spec;
  VoxelFilter filter;
};

absl::Status Validate(const FindVoxelsRequest& request, const TensorType& cell) {
  if (request.where == Where::kCells) return ValidateList("cells", request.list, cell);
  HASHERY_RETURN_IF_ERROR(WithContext(request.list.Validate(), "points"));
  HASHERY_RETURN_IF_ERROR(ValidateGridPoints(request.list.type, {}));
  if (request.radius >= 0) return absl::OkStatus();
  return InvalidArgument("radius: got ", request.radius, ", expected at least 0");
}

absl::Status Find(Grid grid, const FindVoxelsRequest& request, const void* list,
                  const VoxelOutput& output) {
  if (request.where == Where::kCells) {
    HASHERY_RETURN_IF_ERROR(grid.FindCells(list, output.capacity, output));
  } else if (const AnyPoints points = PointsAt(request.list.type, list);
             request.where == Where::kAtPoints) {
    HASHERY_RETURN_IF_ERROR(grid.FindPoints(points, output));
  } else {
    HASHERY_RETURN_IF_ERROR(grid.FindNearest(points, request.radius, output));
  }
  grid.Read(output.capacity, output);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                FindVoxelsRequest request,
                                                const Callback<VoxelBatchView>& done) {
  const GridSpec& spec = *session->definition().grid;
  HASHERY_RETURN_IF_ERROR(Validate(request, session->spec().key));
  const int64_t count = request.list.length();
  const bool distances = request.where == Where::kNearPoints;
  const int64_t reply_bytes = count * StagedVoxels::VoxelBytes(spec, distances);
  HASHERY_RETURN_IF_ERROR(context.CheckReplySize(reply_bytes, StagedVoxels::Tensors(spec)));

  HASHERY_RETURN_IF_ERROR(SendAhead(context, {&request.list, 1}));
  const auto find = [=, &context, &spec](Table& table) -> absl::StatusOr<VoxelBatchView> {
    Device& device = context.device;
    HASHERY_ASSIGN_OR_RETURN(
        const StagedVoxels voxels,
        StagedVoxels::Create(context, spec, count, distances, request.caller.fetches));
    HASHERY_ASSIGN_OR_RETURN(const Inputs list, Inputs::Upload(device, request.list));
    absl::Status status = Find({device, spec, table}, request, list.on_device(0), voxels.output());
    if (status.ok()) voxels.Download();
    status.Update(device.Wait());
    session->Count({1, 1, count});
    HASHERY_RETURN_IF_ERROR(status);
    return voxels.View(count);
  };
  return NewSessionJob(session, request.name, Session::Access::kRead, done,
                       {reply_bytes + std::ssize(request.list.data), /*is_open_ended=*/distances},
                       find);
}

absl::StatusOr<std::unique_ptr<Pages<VoxelBatchView>>> NewScan(JobContext& context,
                                                               std::shared_ptr<Session> session,
                                                               const ScanVoxelsRequest& request) {
  HASHERY_RETURN_IF_ERROR(request.filter.Validate());
  const GridSpec& spec = *session->definition().grid;
  return RowScan<VoxelPageReader>::Start(context, std::move(session), request.page_rows,
                                         StagedVoxels::VoxelBytes(spec, /*distances=*/false),
                                         StagedVoxels::Tensors(spec),
                                         {context, spec, request.filter});
}

}  // namespace hashery
