#include "engine/runtime/voxelize_job.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/runtime/staging.h"
#include "engine/voxel/voxelize.h"

namespace hashery {
namespace {

class VoxelizeJob final : public Job {
 public:
  VoxelizeJob(JobContext& context, const VoxelizeRequest& request, std::vector<int64_t> row_splits,
              Callback<VoxelizeResult> done)
      : context_(context),
        points_(request.points),
        settings_(request.settings),
        row_splits_(std::move(row_splits)),
        done_(std::move(done)) {}

  int64_t bytes() const override {
    return std::ssize(points_.data) + std::ssize(std::as_bytes(std::span(row_splits_)));
  }

  void Run(std::span<const std::unique_ptr<Job>> /*batch*/) override {
    context_.counters.Add({1, 1, points_.length()});
    const absl::StatusOr<Voxels> voxels = Compute();
    const absl::Status status = voxels.ok() ? Answer(*voxels) : voxels.status();
    if (!status.ok()) Refuse(status);
  }

  void Refuse(const absl::Status& reason) override { done_(reason); }

 private:
  absl::StatusOr<Voxels> Compute() const {
    Device& device = context_.device;
    HASHERY_ASSIGN_OR_RETURN(const Staging points, Staging::Upload(device, {{points_.data}}));
    absl::StatusOr<Voxels> voxels =
        Voxelize(device, points_.type, points.on_device(0), row_splits_, settings_);
    if (!voxels.ok()) HASHERY_RETURN_IF_ERROR(device.Wait());
    return voxels;
  }

  absl::Status Answer(const Voxels& voxels) const {
    VoxelizeResult result{.voxel_coords = {{DType::kInt32, {voxels.count, settings_.dims()}}},
                          .point_indices = {{DType::kInt64, {voxels.kept_points}}},
                          .point_row_splits = {{DType::kInt64, {voxels.count + 1}}},
                          .batch_splits = {{DType::kInt64, {std::ssize(row_splits_)}}},
                          .grid_shape = voxels.grid_shape,
                          .range_min = voxels.range_min,
                          .dropped = voxels.dropped};
    const std::array<std::pair<TensorView*, const void*>, 4> arrays = {
        {{&result.voxel_coords, voxels.voxel_coords.data()},
         {&result.point_indices, voxels.point_indices.data()},
         {&result.point_row_splits, voxels.point_row_splits.data()},
         {&result.batch_splits, voxels.batch_splits.data()}}};
    int64_t total = 0;
    for (const auto& [tensor, source] : arrays) total += tensor->type.bytes();
    HASHERY_RETURN_IF_ERROR(context_.CheckReplySize(total, std::ssize(arrays)));

    Device& device = context_.device;
    HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> on_host,
                             device.Allocate(total, MemoryKind::kStaging));
    std::byte* to = on_host.data();
    for (const auto& [tensor, source] : arrays) {
      const int64_t bytes = tensor->type.bytes();
      device.Copy(to, source, bytes);
      tensor->data = {to, to + bytes};
      to += bytes;
    }
    HASHERY_RETURN_IF_ERROR(device.Wait());
    done_(std::move(result));
    return absl::OkStatus();
  }

  JobContext& context_;
  const TensorView points_;
  const VoxelizeSettings settings_;
  const std::vector<int64_t> row_splits_;
  const Callback<VoxelizeResult> done_;
};

absl::StatusOr<std::vector<int64_t>> RowSplitsOf(const VoxelizeRequest& request) {
  if (!request.row_splits) return std::vector<int64_t>{0, request.points.length()};
  HASHERY_RETURN_IF_ERROR(
      WithContext(request.row_splits->ValidateListOf({DType::kInt64}), "row_splits"));
  std::vector<int64_t> splits(request.row_splits->length());
  std::ranges::copy(request.row_splits->data, reinterpret_cast<std::byte*>(splits.data()));
  return splits;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewVoxelizeJob(JobContext& context,
                                                    const VoxelizeRequest& request,
                                                    const Callback<VoxelizeResult>& done) {
  HASHERY_RETURN_IF_ERROR(WithContext(request.points.Validate(), "points"));
  HASHERY_ASSIGN_OR_RETURN(std::vector<int64_t> row_splits, RowSplitsOf(request));
  HASHERY_RETURN_IF_ERROR(ValidateVoxelize(request.points.type, row_splits, request.settings));
  return std::make_unique<VoxelizeJob>(context, request, std::move(row_splits), done);
}

}  // namespace hashery
