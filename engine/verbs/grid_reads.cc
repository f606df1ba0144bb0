#include "engine/transfer/inputs.h"
#include "engine/transfer/staged_voxels.h"
#include "engine/verbs/grid_jobs.h"
#include "engine/verbs/row_scan.h"
#include "engine/verbs/validation.h"
#include "engine/voxel/nearest.h"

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
    const Grid grid(context.device, spec, table);
    if (first == 0) HASHERY_RETURN_IF_ERROR(grid.CheckTimeScale(filter));
    return grid.List(filter, first, end, most, page.output());
  }
  void Read(Table& table, int64_t count, const StagedVoxels& page) const {
    Grid(context.device, spec, table).Read(count, page.output());
  }

  JobContext& context;
  const GridSpec& spec;
  VoxelFilter filter;
};

absl::Status Validate(const FindVoxelsRequest& request, const GridSpec& spec,
                      const TensorType& cell) {
  if (request.where == Where::kCells) return ValidateList("cells", request.list, cell);
  HASHERY_RETURN_IF_ERROR(WithContext(request.list.Validate(), "points"));
  // A query needs no features, but points that have just the grid's are not transposed.
  const TensorType& type = request.list.type;
  const bool has_features =
      type.shape.size() == 2 && type.shape[1] == 3 + std::ssize(spec.features);
  HASHERY_RETURN_IF_ERROR(has_features ? ValidateGridPoints(type, spec.features)
                                       : ValidateGridPoints(type, {}));
  if (request.radius >= 0) return absl::OkStatus();
  return InvalidArgument("radius: got ", request.radius, ", expected at least 0");
}

// A find or a search for the nearest voxels. A long search takes many turns, and the batcher ends
// it between two of them if its caller has gone.
class FindVoxelsJob final : public Job {
 public:
  FindVoxelsJob(JobContext& context, std::shared_ptr<Session> session, FindVoxelsRequest request,
                int64_t reply_bytes, Callback<VoxelBatchView> done)
      : context_(context),
        session_(std::move(session)),
        request_(std::move(request)),
        reply_bytes_(reply_bytes),
        done_(std::move(done)) {}

  JobCost cost() const override {
    return {reply_bytes_ + std::ssize(request_.list.data), /*is_open_ended=*/is_search()};
  }
  bool is_unfinished() const override { return work_ != nullptr; }

  absl::Status Run(std::span<const std::unique_ptr<Job>> /*batch*/) override {
    HASHERY_ASSIGN_OR_RETURN(Table* const table, session_->Open(request_.name));
    Grid grid(context_.device, *session_->definition().grid, *table);
    absl::Status status = Continue(grid);
    status.Update(context_.device.Wait());
    if (status.ok() && work_->coarse_axes) {
      status = grid.CheckCoarseQueries(*work_->coarse_axes);
      work_->coarse_axes.reset();
    }
    if (status.ok() && !work_->is_done()) return status;

    session_->Count({1, 1, count()});
    absl::StatusOr<VoxelBatchView> result =
        status.ok() ? absl::StatusOr<VoxelBatchView>(work_->voxels.View(count())) : status;
    work_.reset();
    session_->Answer(Session::Access::kRead, done_, std::move(result));
    return absl::OkStatus();
  }

  void Refuse(const absl::Status& reason) override {
    work_.reset();
    done_(reason);
  }

 private:
  // What lasts from the first turn to the last.
  struct Work {
    StagedVoxels voxels;
    Inputs list;
    std::optional<Readback<CoarseAxes>> coarse_axes;
    std::optional<NearestSearch> search;

    bool is_done() const { return !search || search->is_done(); }
  };

  bool is_search() const { return request_.where == Where::kNearPoints; }
  int64_t count() const { return request_.list.length(); }

  absl::Status Start(Grid& grid) {
    HASHERY_ASSIGN_OR_RETURN(StagedVoxels voxels,
                             StagedVoxels::Create(context_, *session_->definition().grid, count(),
                                                  is_search(), request_.caller.fetches));
    work_ = std::make_unique<Work>(Work{std::move(voxels)});
    HASHERY_ASSIGN_OR_RETURN(work_->list, Inputs::Upload(context_.device, request_.list));
    const void* list = work_->list.on_device(0);
    const VoxelOutput& output = work_->voxels.output();
    if (request_.where == Where::kCells) return grid.FindCells(list, count(), output);

    const AnyPoints points = PointsAt(request_.list.type, list);
    HASHERY_ASSIGN_OR_RETURN(work_->coarse_axes, grid.FlagCoarseQueries(points));
    if (!is_search()) return grid.FindPoints(points, output);
    work_->search.emplace(grid, points, request_.radius, output);
    return absl::OkStatus();
  }

  absl::Status Continue(Grid& grid) {
    if (work_ == nullptr) HASHERY_RETURN_IF_ERROR(Start(grid));
    if (work_->search) HASHERY_RETURN_IF_ERROR(work_->search->Continue());
    if (work_->is_done()) {
      grid.Read(count(), work_->voxels.output());
      work_->voxels.Download();
    }
    return absl::OkStatus();
  }

  JobContext& context_;
  const std::shared_ptr<Session> session_;
  const FindVoxelsRequest request_;
  const int64_t reply_bytes_;
  const Callback<VoxelBatchView> done_;
  std::unique_ptr<Work> work_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                FindVoxelsRequest request,
                                                const Callback<VoxelBatchView>& done) {
  const GridSpec& spec = *session->definition().grid;
  HASHERY_RETURN_IF_ERROR(Validate(request, spec, session->spec().key));
  const int64_t count = request.list.length();
  const bool distances = request.where == Where::kNearPoints;
  const int64_t reply_bytes = count * StagedVoxels::VoxelBytes(spec, distances);
  HASHERY_RETURN_IF_ERROR(context.CheckReplySize(reply_bytes, StagedVoxels::Tensors(spec)));

  HASHERY_RETURN_IF_ERROR(SendAhead(context, {&request.list, 1}));
  return std::make_unique<FindVoxelsJob>(context, session, std::move(request), reply_bytes, done);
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
