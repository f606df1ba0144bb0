#include "engine/voxel/voxelize.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/device/executor.h"
#include "engine/device/sorter.h"
#include "engine/voxel/steps.h"

namespace hashery {
namespace {

using voxel_steps::Summary;

absl::Status ValidatePoints(const TensorType& points, int dims) {
  if ((points.dtype != DType::kFloat32 && points.dtype != DType::kFloat64) ||
      points.shape.size() != 2) {
    return InvalidArgument("got ", points.ToString(), ", expected float32[n, k] or float64[n, k]");
  }
  if (points.shape[1] < dims) {
    return InvalidArgument("got ", points.shape[1], " values a point (", points.ToString(),
                           "), expected at least ", dims, ", since voxel_size has ", dims);
  }
  if (points.shape[0] > kMaxElements) {
    return InvalidArgument("got ", points.shape[0], ", expected at most ", kMaxElements);
  }
  return absl::OkStatus();
}

absl::Status ValidateRowSplits(std::span<const int64_t> splits, int64_t points) {
  if (splits.empty() || std::ssize(splits) > kMaxElements) {
    return InvalidArgument("got ", splits.size(), " entries, expected 1 to ", kMaxElements);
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

absl::StatusOr<Voxels> AllocateVoxels(Device& device, int64_t most_voxels, int64_t points, int dims,
                                      int64_t batch) {
  Voxels voxels;
  HASHERY_ASSIGN_OR_RETURN(voxels.voxel_coords, device.Allocate<int32_t>(most_voxels * dims));
  HASHERY_ASSIGN_OR_RETURN(voxels.point_indices, device.Allocate<int64_t>(points));
  HASHERY_ASSIGN_OR_RETURN(voxels.point_row_splits, device.Allocate<int64_t>(most_voxels + 1));
  HASHERY_ASSIGN_OR_RETURN(voxels.batch_splits, device.Allocate<int64_t>(batch + 1));
  return voxels;
}

Dropped CountDropped(const Summary& summary, int64_t points) {
  const auto in_cut_voxels = static_cast<int64_t>(summary.points_in_cut_voxels);
  return {.non_finite_points = points - summary.first_non_finite,
          .out_of_range_points = summary.first_non_finite - summary.first_out_of_range,
          .max_voxels_points = in_cut_voxels,
          .max_points_per_voxel_points =
              summary.first_out_of_range - in_cut_voxels - summary.kept_points,
          .voxels = summary.cut_voxels};
}

template <typename Label, typename Real>
absl::StatusOr<Sorter<Label>> SortByLabel(Device& device, const Points<Real>& points,
                                          const Lattice<Real>& lattice,
                                          std::span<const int64_t> row_splits) {
  const int64_t batch = std::ssize(row_splits) - 1;
  HASHERY_ASSIGN_OR_RETURN(Sorter<Label> sorter, Sorter<Label>::Create(device, points.count));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<int64_t> splits,
                           device.Allocate<int64_t>(batch > 1 ? batch : 0));
  device.Copy(splits.data(), row_splits.data(), splits.bytes());
  ForEach(device, points.count,
          voxel_steps::LabelPoints<Real, Label>{points, lattice, splits.data(), batch,
                                                sorter.keys(), sorter.values()});
  sorter.Sort(0, BitWidth(batch * lattice.cells + 1));
  return sorter;
}

template <typename Label, typename Real>
absl::StatusOr<Voxels> VoxelizeWith(Device& device, const Points<Real>& points,
                                    const Lattice<Real>& lattice,
                                    std::span<const int64_t> row_splits,
                                    const VoxelizeSettings& settings) {
  HASHERY_ASSIGN_OR_RETURN(const Sorter<Label> sorter,
                           SortByLabel<Label>(device, points, lattice, row_splits));

  // The device sorts while the host allocates.
  const int64_t count = points.count;
  const int64_t batch = std::ssize(row_splits) - 1;
  const int64_t max_voxels = std::min(settings.max_voxels.value_or(count), count);
  const bool may_cut = max_voxels < count;
  HASHERY_ASSIGN_OR_RETURN(
      Voxels voxels,
      AllocateVoxels(device, std::min(count, batch * max_voxels), count, lattice.dims, batch));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<Summary> summary, device.Allocate<Summary>(1));
  HASHERY_ASSIGN_OR_RETURN(const Buffer<uint32_t> ranks,
                           device.Allocate<uint32_t>(may_cut ? count + 1 + batch + 1 : 0));
  uint32_t* first_voxel_of_item = may_cut ? ranks.data() + count + 1 : nullptr;

  const voxel_steps::SortedLabels<Label> sorted{sorter.keys(), count,
                                                static_cast<Label>(lattice.cells),
                                                static_cast<Label>(batch * lattice.cells), batch};
  if (may_cut) {
    Scan(device, count + 1,
         voxel_steps::RankVoxels<Label>{sorted, ranks.data(), first_voxel_of_item, summary.data()});
  }
  voxel_steps::WriteVoxels<Label> write{.sorted = sorted,
                                        .indices = sorter.values(),
                                        .dims = lattice.dims,
                                        .max_points = settings.max_points_per_voxel.value_or(count),
                                        .max_voxels = max_voxels,
                                        .voxel_at = ranks.data(),
                                        .first_voxel_of_item = first_voxel_of_item,
                                        .voxel_coords = voxels.voxel_coords.data(),
                                        .point_indices = voxels.point_indices.data(),
                                        .point_row_splits = voxels.point_row_splits.data(),
                                        .batch_splits = voxels.batch_splits.data(),
                                        .summary = summary.data()};
  for (int axis = 0; axis < lattice.dims; ++axis) {
    write.cells[axis] = lattice.axes[axis].cells;
    voxels.grid_shape.push_back(lattice.axes[axis].cells);
    voxels.range_min.push_back(lattice.axes[axis].min);
  }
  Scan(device, count + 1, write);

  HASHERY_ASSIGN_OR_RETURN(const Summary totals, device.Read(summary.data()));
  voxels.count = totals.voxels;
  voxels.kept_points = totals.kept_points;
  voxels.dropped = CountDropped(totals, count);
  return voxels;
}

template <typename Real>
absl::StatusOr<Voxels> VoxelizeAs(Device& device, const TensorType& type, const void* data,
                                  std::span<const int64_t> row_splits,
                                  const VoxelizeSettings& settings) {
  const Points<Real> points{static_cast<const Real*>(data), type.shape[0], type.shape[1]};
  const int64_t batch = std::ssize(row_splits) - 1;
  HASHERY_ASSIGN_OR_RETURN(const Lattice<Real> lattice,
                           MakeLattice(device, points, settings, batch));
  if (batch * lattice.cells + 2 <= std::numeric_limits<uint32_t>::max()) {
    return VoxelizeWith<uint32_t>(device, points, lattice, row_splits, settings);
  }
  return VoxelizeWith<uint64_t>(device, points, lattice, row_splits, settings);
}

}  // namespace

absl::Status ValidateVoxelize(const TensorType& points, std::span<const int64_t> row_splits,
                              const VoxelizeSettings& settings) {
  HASHERY_RETURN_IF_ERROR(settings.Validate());
  HASHERY_RETURN_IF_ERROR(WithContext(ValidatePoints(points, settings.dims()), "points"));
  return WithContext(ValidateRowSplits(row_splits, points.shape[0]), "row_splits");
}

absl::StatusOr<Voxels> Voxelize(Device& device, const TensorType& type, const void* points,
                                std::span<const int64_t> row_splits,
                                const VoxelizeSettings& settings) {
  HASHERY_RETURN_IF_ERROR(ValidateVoxelize(type, row_splits, settings));
  if (type.dtype == DType::kFloat32) {
    return VoxelizeAs<float>(device, type, points, row_splits, settings);
  }
  return VoxelizeAs<double>(device, type, points, row_splits, settings);
}

}  // namespace hashery
