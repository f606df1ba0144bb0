#include "engine/verbs/voxelize.h"

#include <algorithm>
#include <array>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/executor.h"
#include "engine/transfer/inputs.h"
#include "engine/transfer/outputs.h"
#include "engine/voxel/feature_steps.h"
#include "engine/voxel/voxelize.h"

namespace hashery {
namespace {

using Jobs = std::span<const std::unique_ptr<Job>>;

// One call's portion of the voxels of a merged batch.
struct Portion {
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
  const std::byte* start() const {
    return static_cast<const std::byte*>(from) + first * element.bytes();
  }

  void CopyTo(Device& device, std::byte* to) const {
    if (count == 0) return;
    if (base == 0) return device.Copy(to, start(), bytes());
    if (element.dtype == DType::kInt32) {
      return Rebase<int32_t>(device, to, /*stride=*/element.shape[0]);
    }
    Rebase<int64_t>(device, to, /*stride=*/1);
  }

  template <typename Number>
  void Rebase(Device& device, std::byte* to, int64_t stride) const {
    ForEach(device, count * stride,
            voxel_steps::CopyRebased<Number>{reinterpret_cast<Number*>(to),
                                             reinterpret_cast<const Number*>(start()), stride,
                                             static_cast<Number>(base)});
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
        fetches_(request.caller.fetches),
        rooms_(request.caller.rooms),
        admit_(request.caller.admit),
        row_splits_(std::move(row_splits)),
        done_(std::move(done)) {}

  // The dense form can be far larger than the points.
  JobCost cost() const override {
    constexpr int64_t kLongestBriefVoxel = 128;
    const int64_t bytes =
        std::ssize(points_.data) + std::ssize(std::as_bytes(std::span(row_splits_)));
    return {bytes, /*is_open_ended=*/settings_.dense &&
                       *settings_.max_points_per_voxel > kLongestBriefVoxel};
  }

  DeviceUse device_use() const override { return {.writes = false}; }

  bool CanJoin(const Job& first) const override {
    const auto& other = static_cast<const VoxelizeJob&>(first);
    return !settings_.range_min.empty() && settings_ == other.settings_ &&
           fetches_ == other.fetches_ && points_.type.dtype == other.points_.type.dtype &&
           columns() == other.columns();
  }

  absl::Status Run(Jobs batch) override { return RunTogether(batch); }
  void Refuse(const absl::Status& reason) override { done_(reason); }

 private:
  static VoxelizeJob& Of(const std::unique_ptr<Job>& job) {
    return static_cast<VoxelizeJob&>(*job);
  }

  int64_t columns() const { return points_.type.shape[1]; }
  int64_t items() const { return std::ssize(row_splits_) - 1; }

  TensorType CoordsType() const {
    return {DType::kInt32, {settings_.dims() + (settings_.batch_index ? 1 : 0)}};
  }
  TensorType VoxelType() const {
    return {points_.type.dtype, {*settings_.max_points_per_voxel, columns()}};
  }
  std::array<TensorType, 3> TypesInRooms() const {
    return {VoxelType(), CoordsType(), {DType::kInt32}};
  }

  // Answers the jobs only if it succeeds.
  absl::Status RunTogether(Jobs batch) const {
    std::vector<Inputs::Arrays> inputs;
    std::vector<int64_t> splits = {0};
    for (const auto& job : batch) {
      inputs.emplace_back(Of(job).inputs_);
      const int64_t start = splits.back();
      for (const int64_t end : std::span(Of(job).row_splits_).subspan(1))
        splits.push_back(start + end);
    }
    const TensorType type{points_.type.dtype, {splits.back(), columns()}};
    Device& device = context_.device;
    HASHERY_ASSIGN_OR_RETURN(const Inputs points, Inputs::Upload(device, inputs));
    absl::StatusOr<Voxels> voxels =
        GroupPoints(device, type, points.on_device(0), splits, settings_);
    // If that failed, the upload may still be under way.
    HASHERY_RETURN_IF_ERROR(device.Wait());
    absl::Status status = voxels.status();
    const std::vector<Portion> portions =
        voxels.ok() ? Divide(batch, *voxels) : std::vector<Portion>();
    for (size_t i = 0; i < portions.size(); ++i)
      status.Update(Of(batch[i]).AdmitReply(*voxels, portions[i]));
    if (status.ok() && batch.size() == 1 && FitsInRooms(voxels->total.voxels)) {
      context_.Count({1, 1, splits.back()});
      return AnswerInRooms(points.on_device(0), *voxels);
    }
    if (status.ok()) status = GatherFeatures(device, type, points.on_device(0), settings_, *voxels);
    if (status.ok() || batch.size() == 1) context_.Count({std::ssize(batch), 1, splits.back()});
    if (status.ok()) status = Answer(batch, *std::move(voxels), portions);
    // Steps may still be reading the points.
    if (!status.ok()) HASHERY_RETURN_IF_ERROR(device.Wait());
    return status;
  }

  static std::vector<Portion> Divide(Jobs batch, const Voxels& voxels) {
    std::vector<Portion> portions;
    Portion next;
    for (const auto& job : batch) {
      next.counts =
          VoxelCounts::Sum(std::span(voxels.items).subspan(next.first_item, Of(job).items()));
      portions.push_back(next);
      next.first_item += Of(job).items();
      next.first_point += Of(job).points_.length();
      next.first_voxel += next.counts.voxels;
      next.first_kept += next.counts.kept_points;
    }
    return portions;
  }

  std::vector<Part> PartsOf(const Voxels& voxels, const Portion& portion,
                            VoxelizeResult& result) const {
    const TensorType number{DType::kInt64};
    const DType real = points_.type.dtype;
    const int64_t first = portion.first_voxel;
    const int64_t count = portion.counts.voxels;
    std::vector<Part> parts = {{&result.voxel_coords, voxels.voxel_coords, CoordsType(), first,
                                count, settings_.batch_index ? portion.first_item : 0},
                               {&result.batch_splits, voxels.batch_splits, number,
                                portion.first_item, items() + 1, first}};
    if (settings_.ragged) {
      parts.push_back({&result.point_indices.emplace(), voxels.point_indices, number,
                       portion.first_kept, portion.counts.kept_points, portion.first_point});
      parts.push_back({&result.point_row_splits.emplace(), voxels.point_row_splits, number, first,
                       count + 1, portion.first_kept});
    }
    if (settings_.point_voxels) {
      parts.push_back({&result.point_voxels.emplace(), voxels.point_voxels, number,
                       portion.first_point, points_.length(), first});
    }
    if (settings_.dense || settings_.means) {
      parts.push_back(
          {&result.counts.emplace(), voxels.counts.data(), {DType::kInt32}, first, count});
    }
    if (settings_.dense) {
      parts.push_back({&result.voxels.emplace(), voxels.dense.data(), VoxelType(), first, count});
    }
    if (settings_.means) {
      parts.push_back(
          {&result.means.emplace(), voxels.means.data(), {real, {columns()}}, first, count});
    }
    return parts;
  }

  absl::Status AdmitReply(const Voxels& voxels, const Portion& portion) {
    HASHERY_RETURN_IF_ERROR(DenseBytes(points_.type, settings_, portion.counts.voxels).status());
    VoxelizeResult result;
    const std::vector<Part> parts = PartsOf(voxels, portion, result);
    int64_t bytes = 0;
    for (const Part& part : parts) bytes += part.bytes();
    HASHERY_RETURN_IF_ERROR(context_.CheckReplySize(bytes, std::ssize(parts)));
    if (admit_) HASHERY_RETURN_IF_ERROR(admit_(bytes));
    admit_ = nullptr;
    return absl::OkStatus();
  }

  bool FitsInRooms(int64_t voxels) const {
    const bool is_only_dense =
        settings_.dense && !settings_.ragged && !settings_.point_voxels && !settings_.means;
    if (rooms_.empty() || !is_only_dense || voxels == 0) return false;
    const Memory of_device = context_.device.is_cpu() ? Memory::kHost : Memory::kGpu;
    return std::ranges::equal(
        rooms_, TypesInRooms(), [&](const SharedRange& room, const TensorType& type) {
          return room.memory == of_device && voxels * type.bytes() <= std::ssize(room.bytes) &&
                 reinterpret_cast<uintptr_t>(room.bytes.data()) % ByteWidth(type.dtype) == 0;
        });
  }

  absl::Status AnswerInRooms(const void* points, const Voxels& voxels) const {
    GatherDense(context_.device, points_.type, points, settings_, voxels,
                {.dense = rooms_[0].bytes.data(),
                 .voxel_coords = reinterpret_cast<int32_t*>(rooms_[1].bytes.data()),
                 .counts = reinterpret_cast<int32_t*>(rooms_[2].bytes.data())});
    HASHERY_RETURN_IF_ERROR(WaitUnlessGuestFollows());
    const std::array types = TypesInRooms();
    const auto in_room = [&](size_t i) -> TensorView {
      const TensorType type = types.at(i).Times(voxels.total.voxels);
      return {type, rooms_[i].bytes.first(type.bytes()), rooms_[i].memory};
    };
    const auto splits = std::make_shared<std::vector<int64_t>>(1, 0);
    for (const VoxelCounts& item : voxels.items) splits->push_back(splits->back() + item.voxels);
    VoxelizeResult result = NewResult(voxels, voxels.total);
    result.voxels = in_room(0);
    result.voxel_coords = in_room(1);
    result.counts = in_room(2);
    result.batch_splits = TensorView::Of(*splits, {std::ssize(*splits)});
    result.batch_splits.owner = splits;
    done_(std::move(result));
    return absl::OkStatus();
  }

  VoxelizeResult NewResult(const Voxels& voxels, const VoxelCounts& own) const {
    return {.grid_shape = voxels.grid_shape,
            .range_min = voxels.range_min,
            .dropped = own.dropped,
            .device = context_.device.name()};
  }

  // A guest uses the results on its stream. Only the gather may be running, on device memory.
  absl::Status WaitUnlessGuestFollows() const {
    const bool outlasts_turn = OnStream::current() != nullptr && points_.memory == Memory::kGpu;
    return outlasts_turn ? context_.device.Fault() : context_.device.Wait();
  }

  absl::Status Answer(Jobs batch, Voxels voxels, const std::vector<Portion>& portions) const {
    std::vector<VoxelizeResult> results(batch.size());
    std::vector<Part> parts;
    for (size_t i = 0; i < batch.size(); ++i) {
      results[i] = NewResult(voxels, portions[i].counts);
      std::ranges::move(Of(batch[i]).PartsOf(voxels, portions[i], results[i]),
                        std::back_inserter(parts));
    }
    // A call that ran alone can fetch its tensors from where they are.
    Allowance::Share share;
    if (batch.size() == 1) {
      const int64_t bytes = voxels.ragged_memory.bytes() + voxels.counts.bytes();
      share =
          ShareToStayOnGpu(context_, fetches_, bytes + voxels.dense.bytes() + voxels.means.bytes());
    }
    if (share) {
      HASHERY_RETURN_IF_ERROR(WaitUnlessGuestFollows());
      const Owner owner = CountedOwner(std::move(voxels), std::move(share));
      for (const Part& part : parts) {
        *part.tensor = {part.element.Times(part.count),
                        {part.start(), part.start() + part.bytes()},
                        Memory::kGpu,
                        owner};
      }
    } else {
      HASHERY_RETURN_IF_ERROR(CopyOut(parts));
    }
    for (size_t i = 0; i < batch.size(); ++i) Of(batch[i]).done_(std::move(results[i]));
    return absl::OkStatus();
  }

  absl::Status CopyOut(const std::vector<Part>& parts) const {
    ArrayBytes sizes(parts.size());
    std::ranges::transform(parts, sizes.begin(), &Part::bytes);
    HASHERY_ASSIGN_OR_RETURN(const Outputs outputs, Outputs::Create(context_, sizes, fetches_));
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].CopyTo(context_.device, outputs.on_device(i));
      *parts[i].tensor = outputs.View(i, parts[i].element, 0, parts[i].count);
    }
    outputs.Download();
    return context_.device.Wait();
  }

  JobContext& context_;
  TensorView points_;
  const std::array<TensorView*, 1> inputs_ = {&points_};
  const VoxelizeSettings settings_;
  const Caller::Fetches fetches_;
  const std::span<const SharedRange> rooms_;
  // Null once the reply has been admitted, which a second run must not do again.
  std::function<absl::Status(int64_t)> admit_;
  const std::vector<int64_t> row_splits_;
  const Callback<VoxelizeResult> done_;
};

absl::StatusOr<std::vector<int64_t>> RowSplitsOf(Device& device, VoxelizeRequest& request) {
  if (!request.row_splits) return std::vector<int64_t>{0, request.points.length()};
  HASHERY_RETURN_IF_ERROR(
      WithContext(request.row_splits->ValidateListOf({DType::kInt64}), "row_splits"));
  HASHERY_RETURN_IF_ERROR(MakeReadable(device, *request.row_splits));
  std::vector<int64_t> splits(request.row_splits->length());
  std::ranges::copy(request.row_splits->data, reinterpret_cast<std::byte*>(splits.data()));
  return splits;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewVoxelizeJob(JobContext& context, VoxelizeRequest request,
                                                    const Callback<VoxelizeResult>& done) {
  HASHERY_RETURN_IF_ERROR(WithContext(request.points.Validate(), "points"));
  HASHERY_ASSIGN_OR_RETURN(std::vector<int64_t> row_splits, RowSplitsOf(context.device, request));
  std::optional<std::span<const int64_t>> given_splits;
  if (request.row_splits) given_splits = row_splits;
  HASHERY_RETURN_IF_ERROR(ValidateVoxelize(request.points.type, given_splits, request.settings));
  HASHERY_RETURN_IF_ERROR(SendAhead(context, std::array{&request.points}));
  return std::make_unique<VoxelizeJob>(context, request, std::move(row_splits), done);
}

}  // namespace hashery
