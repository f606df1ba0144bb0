#include "engine/voxel/voxelize.h"

#include <algorithm>

#include "engine/core/internal/point_checks.h"
#include "engine/device/executor.h"
#include "engine/device/sorter.h"
#include "engine/voxel/feature_steps.h"
#include "engine/voxel/ordering.h"

namespace hashery {
namespace {

using voxel_steps::Label;
using voxel_steps::LabelLayout;

// Dropping the points that are out of range before the sort makes the host wait for their number.
// A GPU sorts fewer than this sooner than that.
constexpr int64_t kFewestPointsWorthDropping = int64_t{1} << 19;

absl::Status ValidateRowSplits(std::span<const int64_t> splits, int64_t points) {
  if (splits.empty() || std::ssize(splits) > kMaxBatchItems + 1) {
    return InvalidArgument("got ", splits.size(), " entries, expected 1 to ", kMaxBatchItems + 1);
  }
  if (splits.front() != 0) return InvalidArgument("starts at ", splits.front(), ", expected 0");
  if (const auto fall = std::ranges::is_sorted_until(splits); fall != splits.end()) {
    return InvalidArgument("falls from ", *(fall - 1), " to ", *fall, " at entry ",
                           fall - splits.begin());
  }
  if (splits.back() != points) {
    return InvalidArgument("ends at ", splits.back(), ", expected ", points,
                           ", the number of points");
  }
  return absl::OkStatus();
}

// One call, once the type of its points is known.
template <typename Real>
struct Call {
  Device& device;
  Points<Real> points;
  std::span<const int64_t> row_splits;
  const VoxelizeSettings& settings;
  Lattice<Real> lattice;

  int64_t batch() const { return std::ssize(row_splits) - 1; }
  int item_shift() const { return BitWidth(lattice.cells + 1); }
  int label_bits() const { return item_shift() + BitWidth(std::max<int64_t>(batch(), 1) - 1); }
  int index_bits() const { return BitWidth(std::max<int64_t>(points.count, 1) - 1); }
  int64_t Limit(const std::optional<int64_t>& most) const {
    return std::min(most.value_or(points.count), points.count);
  }
};

template <typename Real>
absl::StatusOr<Voxels> AllocateVoxels(const Call<Real>& call, int64_t sorted_points) {
  Device& device = call.device;
  const VoxelizeSettings& settings = call.settings;
  const int64_t most = std::min(sorted_points, call.batch() * call.Limit(settings.max_voxels));
  const int64_t coords = settings.dims() + (settings.batch_index ? 1 : 0);
  Voxels voxels;
  const int64_t point_voxels = settings.point_voxels ? call.points.count : 0;
  const int64_t numbers = sorted_points + most + 1 + call.batch() + 1 + point_voxels;
  HASHERY_ASSIGN_OR_RETURN(voxels.ragged_memory,
                           device.Allocate<int64_t>(numbers + CeilDiv(most * coords, 2)));
  int64_t* next = voxels.ragged_memory.data();
  const auto take = [&next](int64_t count) { return std::exchange(next, next + count); };
  voxels.point_indices = take(sorted_points);
  voxels.point_row_splits = take(most + 1);
  voxels.batch_splits = take(call.batch() + 1);
  if (settings.point_voxels) voxels.point_voxels = take(point_voxels);
  voxels.voxel_coords = reinterpret_cast<int32_t*>(next);
  device.Fill(voxels.point_voxels, 0xff, point_voxels * int64_t{sizeof(int64_t)});
  for (int axis = 0; axis < settings.dims(); ++axis) {
    voxels.grid_shape.push_back(call.lattice.axes[axis].cells);
    voxels.range_min.push_back(call.lattice.axes[axis].min);
  }
  if (settings.convention == Convention::kMmcv) std::ranges::reverse(voxels.grid_shape);
  return voxels;
}

template <typename Real>
voxel_steps::RaggedOutput OutputTo(const Voxels& voxels, const Call<Real>& call) {
  voxel_steps::RaggedOutput output{.dims = call.lattice.dims,
                                   .x_last = call.settings.convention == Convention::kMmcv,
                                   .batch_index = call.settings.batch_index,
                                   .voxel_coords = voxels.voxel_coords,
                                   .point_indices = voxels.point_indices,
                                   .point_row_splits = voxels.point_row_splits,
                                   .batch_splits = voxels.batch_splits,
                                   .point_voxels = voxels.point_voxels};
  for (int axis = 0; axis < output.dims; ++axis) {
    output.cells[axis] = Divisor(call.lattice.axes[axis].cells);
  }
  return output;
}

template <typename Real>
voxel_steps::LabelList ListIn(const Sorter<Label>& sorter, const Call<Real>& call) {
  return {sorter.keys(), sorter.values(), sorter.values() == nullptr ? call.index_bits() : 0};
}

template <typename Real>
absl::StatusOr<Sorter<Label>> SortByLabel(const Call<Real>& call, const LabelLayout& layout,
                                          const voxel_steps::RowSplits& row_splits) {
  Device& device = call.device;
  const int64_t count = call.points.count;
  const bool may_drop =
      !call.settings.range_min.empty() && (device.is_cpu() || count >= kFewestPointsWorthDropping);
  const bool shares_word = call.label_bits() + call.index_bits() <= 64;
  HASHERY_ASSIGN_OR_RETURN(Sorter<Label> sorter,
                           Sorter<Label>::Create(device, count, !shares_word));
  const voxel_steps::LabelList list = ListIn(sorter, call);
  const voxel_steps::LabelPoints<Real> label{call.points, call.lattice, layout, row_splits, list};
  const int end_bit = list.index_bits + call.label_bits();
  if (may_drop) {
    HASHERY_ASSIGN_OR_RETURN(
        const int64_t left,
        ScanAndCount(device, count, voxel_steps::LabelPointsInRange<Real>{label}));
    sorter.Truncate(left);
    sorter.Sort(list.index_bits, end_bit);
  } else {
    sorter.FillAndSort(label, list.index_bits, end_bit);
  }
  return sorter;
}

template <typename Real>
absl::StatusOr<Voxels> Group(const Call<Real>& call) {
  Device& device = call.device;
  const int64_t batch = call.batch();
  const LabelLayout layout{static_cast<Label>(call.lattice.cells), call.item_shift(), batch};
  voxel_steps::RowSplits splits{};
  Buffer<int64_t> many_splits;
  if (call.row_splits.size() <= splits.few.size()) {
    std::ranges::copy(call.row_splits, splits.few.begin());
  } else {
    HASHERY_ASSIGN_OR_RETURN(many_splits, device.Allocate<int64_t>(batch + 1));
    device.Copy(many_splits.data(), call.row_splits.data(), many_splits.bytes());
    splits.many = many_splits.data();
  }
  HASHERY_ASSIGN_OR_RETURN(const Sorter<Label> sorter, SortByLabel(call, layout, splits));
  // The device sorts while the host allocates.
  HASHERY_ASSIGN_OR_RETURN(Voxels voxels, AllocateVoxels(call, sorter.count()));
  const OrderingInput input{{layout, ListIn(sorter, call), sorter.count()},
                            call.row_splits,
                            splits,
                            call.Limit(call.settings.max_points_per_voxel),
                            call.Limit(call.settings.max_voxels),
                            OutputTo(voxels, call)};
  HASHERY_ASSIGN_OR_RETURN(voxels.items, call.settings.convention == Convention::kMmcv
                                             ? OrderByAppearance(device, input)
                                             : OrderByCell(device, input));
  voxels.total = VoxelCounts::Sum(voxels.items);
  return voxels;
}

// For a batch with no item, which the steps have nothing to start from.
template <typename Real>
absl::StatusOr<Voxels> NoVoxels(const Call<Real>& call) {
  HASHERY_ASSIGN_OR_RETURN(Voxels voxels, AllocateVoxels(call, 0));
  call.device.Fill(voxels.point_row_splits, 0, sizeof(int64_t));
  call.device.Fill(voxels.batch_splits, 0, sizeof(int64_t));
  HASHERY_RETURN_IF_ERROR(call.device.Wait());
  return voxels;
}

template <typename Real>
Points<Real> PointsAs(const TensorType& type, const void* data) {
  return {static_cast<const Real*>(data), type.shape[0], type.shape[1]};
}

template <typename Real>
absl::StatusOr<Voxels> GroupAs(Device& device, const Points<Real>& points,
                               std::span<const int64_t> row_splits,
                               const VoxelizeSettings& settings) {
  Call<Real> call{device, points, row_splits, settings};
  HASHERY_ASSIGN_OR_RETURN(call.lattice, MakeLattice(device, points, settings, call.batch()));
  if (call.batch() == 0) return NoVoxels(call);
  return Group(call);
}

template <typename Real>
void GatherAs(Device& device, const Points<Real>& points, const VoxelizeSettings& settings,
              const Voxels& voxels, const DenseOutput& output) {
  // The step pads short voxels sooner than a fill can start.
  constexpr int64_t kMostPaddedSlots = 32;
  const int64_t slots = settings.dense ? *settings.max_points_per_voxel : 0;
  const bool pads = slots <= kMostPaddedSlots;
  const int64_t count = voxels.total.voxels;
  if (!pads) device.Fill(output.dense, 0, count * slots * points.columns * int64_t{sizeof(Real)});
  ForEachTile(device, count, points.columns,
              voxel_steps::GatherFeatures<Real>{
                  .points = points,
                  .point_indices = voxels.point_indices,
                  .point_row_splits = voxels.point_row_splits,
                  .max_points = slots,
                  .counts = output.counts,
                  .dense = reinterpret_cast<Real*>(output.dense),
                  .means = reinterpret_cast<Real*>(voxels.means.data()),
                  .padded_slots = pads ? slots : 0,
                  .coords = voxels.voxel_coords,
                  .coords_copy = output.voxel_coords,
                  .coord_count = settings.dims() + (settings.batch_index ? 1 : 0)});
}

}  // namespace

VoxelCounts VoxelCounts::Sum(std::span<const VoxelCounts> items) {
  VoxelCounts sum;
  for (const VoxelCounts& item : items) {
    sum.voxels += item.voxels;
    sum.kept_points += item.kept_points;
    sum.dropped.non_finite_points += item.dropped.non_finite_points;
    sum.dropped.out_of_range_points += item.dropped.out_of_range_points;
    sum.dropped.max_voxels_points += item.dropped.max_voxels_points;
    sum.dropped.max_points_per_voxel_points += item.dropped.max_points_per_voxel_points;
    sum.dropped.voxels += item.dropped.voxels;
  }
  return sum;
}

absl::Status ValidateVoxelize(const TensorType& points,
                              std::optional<std::span<const int64_t>> row_splits,
                              const VoxelizeSettings& settings) {
  HASHERY_RETURN_IF_ERROR(settings.Validate());
  HASHERY_RETURN_IF_ERROR(ValidatePoints(points, settings.dims(),
                                         absl::StrCat("since voxel_size has ", settings.dims())));
  if (!row_splits) {
    return ValidateNotTransposed(points, settings.dims(), settings.dims(),
                                 "say so with row_splits");
  }
  return WithContext(ValidateRowSplits(*row_splits, points.shape[0]), "row_splits");
}

absl::StatusOr<Voxels> GroupPoints(Device& device, const TensorType& type, const void* points,
                                   std::span<const int64_t> row_splits,
                                   const VoxelizeSettings& settings) {
  HASHERY_RETURN_IF_ERROR(ValidateVoxelize(type, row_splits, settings));
  return type.dtype == DType::kFloat32
             ? GroupAs(device, PointsAs<float>(type, points), row_splits, settings)
             : GroupAs(device, PointsAs<double>(type, points), row_splits, settings);
}

absl::StatusOr<int64_t> DenseBytes(const TensorType& points, const VoxelizeSettings& settings,
                                   int64_t voxels) {
  if (!settings.dense) return 0;
  // In double, which cannot overflow. Even with no voxel, the shape must be one that could exist.
  const int64_t slots = *settings.max_points_per_voxel;
  const double voxel_bytes = static_cast<double>(slots) * static_cast<double>(points.shape[1]) *
                             static_cast<double>(ByteWidth(points.dtype));
  if (voxel_bytes * static_cast<double>(voxels + 1) < 0x1p50) {
    return static_cast<int64_t>(voxel_bytes) * voxels;
  }
  return ResourceExhausted("dense: no memory holds ", voxels, " voxels of ", slots,
                           " points each; lower max_points_per_voxel");
}

absl::Status GatherFeatures(Device& device, const TensorType& type, const void* points,
                            const VoxelizeSettings& settings, Voxels& voxels) {
  if (!settings.dense && !settings.means) return absl::OkStatus();
  const int64_t count = voxels.total.voxels;
  HASHERY_ASSIGN_OR_RETURN(const int64_t dense_bytes, DenseBytes(type, settings, count));
  HASHERY_ASSIGN_OR_RETURN(voxels.dense, device.Allocate(dense_bytes));
  HASHERY_ASSIGN_OR_RETURN(voxels.counts, device.Allocate<int32_t>(count));
  HASHERY_ASSIGN_OR_RETURN(
      voxels.means,
      device.Allocate(settings.means ? count * type.shape[1] * ByteWidth(type.dtype) : 0));
  GatherDense(device, type, points, settings, voxels,
              {.dense = voxels.dense.data(), .counts = voxels.counts.data()});
  return absl::OkStatus();
}

void GatherDense(Device& device, const TensorType& type, const void* points,
                 const VoxelizeSettings& settings, const Voxels& voxels,
                 const DenseOutput& output) {
  type.dtype == DType::kFloat32
      ? GatherAs(device, PointsAs<float>(type, points), settings, voxels, output)
      : GatherAs(device, PointsAs<double>(type, points), settings, voxels, output);
}

absl::StatusOr<Voxels> Voxelize(Device& device, const TensorType& type, const void* points,
                                std::span<const int64_t> row_splits,
                                const VoxelizeSettings& settings) {
  HASHERY_ASSIGN_OR_RETURN(Voxels voxels, GroupPoints(device, type, points, row_splits, settings));
  if (settings.dense || settings.means) {
    HASHERY_RETURN_IF_ERROR(GatherFeatures(device, type, points, settings, voxels));
    HASHERY_RETURN_IF_ERROR(device.Wait());
  }
  return voxels;
}

}  // namespace hashery
