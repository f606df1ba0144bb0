#include "engine/runtime/voxelize_job.h"

#include <algorithm>

#include "engine/core/arithmetic.h"
#include "engine/runtime/staging.h"
#include "engine/voxel/voxelize.h"

namespace hashery {
namespace {

using Jobs = std::span<const std::unique_ptr<Job>>;

// One call's share of the voxels of a merged batch.
struct Share {
  VoxelCounts counts;
  int64_t first_item = 0;
  int64_t first_point = 0;
  int64_t first_voxel = 0;
  int64_t first_kept = 0;
};

// One tensor of a result: where it is in the batch's, and what to take off its numbers so that they
// count from the start of the call's own points, voxels or items.
struct Part {
  TensorView* tensor;
  const void* from;
  TensorType element;
  int64_t first;
  int64_t count;
  int64_t base = 0;

  int64_t bytes() const { return count * element.bytes(); }
  // Each starts at an address that suits any dtype.
  int64_t padded_bytes() const { return RoundUp(bytes(), sizeof(int64_t)); }

  void Rebase(std::byte* data) const {
    if (base == 0) return;
    if (element.dtype == DType::kInt32) {
      const int64_t stride = element.shape[0];
      auto* coords = reinterpret_cast<int32_t*>(data);
      for (int64_t i = 0; i < count; ++i) coords[i * stride] -= static_cast<int32_t>(base);
      return;
    }
    for (int64_t& number : std::span(reinterpret_cast<int64_t*>(data), count)) {
      number -= number < 0 ? 0 : base;
    }
  }
};

// Calls with the same settings and a range run as the items of one batch, which share no voxel.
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

  bool CanJoin(const Job& first) const override {
    const auto& other = static_cast<const VoxelizeJob&>(first);
    return !settings_.range_min.empty() && settings_ == other.settings_ &&
           points_.type.dtype == other.points_.type.dtype && columns() == other.columns();
  }

  void Run(Jobs batch) override {
    const absl::Status status = RunTogether(batch);
    if (status.ok()) return;
    if (batch.size() == 1) return Refuse(status);
    for (const std::unique_ptr<Job>& job : batch) job->Run({&job, 1});
  }

  void Refuse(const absl::Status& reason) override { done_(reason); }

 private:
  static const VoxelizeJob& Of(const std::unique_ptr<Job>& job) {
    return static_cast<const VoxelizeJob&>(*job);
  }

  int64_t columns() const { return points_.type.shape[1]; }
  int64_t items() const { return std::ssize(row_splits_) - 1; }

  // Answers the jobs only if it succeeds.
  absl::Status RunTogether(Jobs batch) const {
    std::vector<Staging::Arrays> parts;
    std::vector<int64_t> splits = {0};
    for (const auto& job : batch) {
      parts.push_back({Of(job).points_.data});
      const int64_t start = splits.back();
      for (const int64_t end : std::span(Of(job).row_splits_).subspan(1))
        splits.push_back(start + end);
    }
    const TensorType type{points_.type.dtype, {splits.back(), columns()}};
    Device& device = context_.device;
    HASHERY_ASSIGN_OR_RETURN(const Staging points, Staging::Upload(device, parts));
    absl::StatusOr<Voxels> voxels =
        GroupPoints(device, type, points.on_device(0), splits, settings_);
    // If that failed, the upload may still be under way.
    HASHERY_RETURN_IF_ERROR(device.Wait());
    absl::Status status = voxels.status();
    const std::vector<Share> shares = voxels.ok() ? Divide(batch, *voxels) : std::vector<Share>();
    for (size_t i = 0; i < shares.size(); ++i)
      status.Update(Of(batch[i]).CheckSize(*voxels, shares[i]));
    if (status.ok()) status = GatherFeatures(device, type, points.on_device(0), settings_, *voxels);
    if (status.ok() || batch.size() == 1)
      context_.counters.Add({std::ssize(batch), 1, splits.back()});
    HASHERY_RETURN_IF_ERROR(status);
    return Answer(batch, *voxels, shares);
  }

  static std::vector<Share> Divide(Jobs batch, const Voxels& voxels) {
    std::vector<Share> shares;
    Share next;
    for (const auto& job : batch) {
      next.counts =
          VoxelCounts::Sum(std::span(voxels.items).subspan(next.first_item, Of(job).items()));
      shares.push_back(next);
      next.first_item += Of(job).items();
      next.first_point += Of(job).points_.length();
      next.first_voxel += next.counts.voxels;
      next.first_kept += next.counts.kept_points;
    }
    return shares;
  }

  std::vector<Part> PartsOf(const Voxels& voxels, const Share& share,
                            VoxelizeResult& result) const {
    const TensorType number{DType::kInt64};
    const DType real = points_.type.dtype;
    const int64_t first = share.first_voxel;
    const int64_t count = share.counts.voxels;
    std::vector<Part> parts = {
        {&result.voxel_coords,
         voxels.voxel_coords,
         {DType::kInt32, {settings_.dims() + (settings_.batch_index ? 1 : 0)}},
         first,
         count,
         settings_.batch_index ? share.first_item : 0},
        {&result.batch_splits, voxels.batch_splits, number, share.first_item, items() + 1, first}};
    if (settings_.ragged) {
      parts.push_back({&result.point_indices.emplace(), voxels.point_indices, number,
                       share.first_kept, share.counts.kept_points, share.first_point});
      parts.push_back({&result.point_row_splits.emplace(), voxels.point_row_splits, number, first,
                       count + 1, share.first_kept});
    }
    if (settings_.point_voxels) {
      parts.push_back({&result.point_voxels.emplace(), voxels.point_voxels, number,
                       share.first_point, points_.length(), first});
    }
    if (settings_.dense || settings_.means) {
      parts.push_back(
          {&result.counts.emplace(), voxels.counts.data(), {DType::kInt32}, first, count});
    }
    if (settings_.dense) {
      parts.push_back({&result.voxels.emplace(),
                       voxels.dense.data(),
                       {real, {*settings_.max_points_per_voxel, columns()}},
                       first,
                       count});
    }
    if (settings_.means) {
      parts.push_back(
          {&result.means.emplace(), voxels.means.data(), {real, {columns()}}, first, count});
    }
    return parts;
  }

  absl::Status CheckSize(const Voxels& voxels, const Share& share) const {
    HASHERY_RETURN_IF_ERROR(DenseBytes(points_.type, settings_, share.counts.voxels).status());
    VoxelizeResult result;
    const std::vector<Part> parts = PartsOf(voxels, share, result);
    int64_t bytes = 0;
    for (const Part& part : parts) bytes += part.bytes();
    return context_.CheckReplySize(bytes, std::ssize(parts));
  }

  absl::Status Answer(Jobs batch, const Voxels& voxels, const std::vector<Share>& shares) const {
    std::vector<VoxelizeResult> results(batch.size());
    std::vector<Part> parts;
    int64_t bytes = 0;
    for (size_t i = 0; i < batch.size(); ++i) {
      results[i] = {.grid_shape = voxels.grid_shape,
                    .range_min = voxels.range_min,
                    .dropped = shares[i].counts.dropped};
      for (Part& part : Of(batch[i]).PartsOf(voxels, shares[i], results[i])) {
        bytes += parts.emplace_back(std::move(part)).padded_bytes();
      }
    }
    Device& device = context_.device;
    HASHERY_ASSIGN_OR_RETURN(const Buffer<std::byte> on_host,
                             device.Allocate(bytes, MemoryKind::kStaging));
    std::byte* to = on_host.data();
    for (const Part& part : parts) {
      const auto* from = static_cast<const std::byte*>(part.from);
      if (part.count > 0) device.Copy(to, from + part.first * part.element.bytes(), part.bytes());
      to += part.padded_bytes();
    }
    HASHERY_RETURN_IF_ERROR(device.Wait());
    to = on_host.data();
    for (const Part& part : parts) {
      part.Rebase(to);
      *part.tensor = {part.element.Times(part.count), {to, to + part.bytes()}};
      to += part.padded_bytes();
    }
    for (size_t i = 0; i < batch.size(); ++i) Of(batch[i]).done_(std::move(results[i]));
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
