#include "engine/voxel/lattice.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "engine/core/dtype.h"
#include "engine/core/internal/point_checks.h"
#include "engine/device/executor.h"
#include "engine/device/readback.h"

namespace hashery {
namespace {

using voxel_steps::EncodedBounds;

template <typename Real>
absl::StatusOr<Real> Narrow(absl::string_view field, double value) {
  if (std::abs(value) <= std::numeric_limits<Real>::max()) return static_cast<Real>(value);
  return InvalidArgument(field, ": got ", value, ", which the points' dtype, ",
                         Name(DTypeOf<Real>()), ", cannot hold");
}

template <typename Real>
absl::StatusOr<Real> SizeOf(double voxel_size) {
  HASHERY_ASSIGN_OR_RETURN(const Real size, Narrow<Real>("voxel_size", voxel_size));
  if (size >= std::numeric_limits<Real>::min()) return size;
  return InvalidArgument("voxel_size: got ", voxel_size, ", which is too small for the points' ",
                         "dtype, ", Name(DTypeOf<Real>()));
}

// The highest multiple of `size` that, once rounded, is not above `lowest`.
template <typename Real>
Real RoundDown(Real lowest, double size) {
  const double steps = std::floor(lowest / size);
  for (const double candidate : {steps * size, (steps - 1) * size}) {
    if (std::abs(candidate) > std::numeric_limits<Real>::max()) break;
    // Adding zero turns -0 into 0.
    if (static_cast<Real>(candidate) <= lowest) return static_cast<Real>(candidate) + Real{0};
  }
  return lowest;
}

template <typename Real>
absl::StatusOr<EncodedBounds> BoundsOf(Device& device, const Points<Real>& points, int dims) {
  HASHERY_ASSIGN_OR_RETURN(const Buffer<EncodedBounds> bounds, device.Allocate<EncodedBounds>(1));
  device.Fill(bounds.data(), 0xff, bounds.bytes());
  using Step = voxel_steps::FindBounds<Real>;
  ForEach(device, CeilDiv(points.count, Step::kRunLength), Step{points, dims, bounds.data()});
  return device.Read(bounds.data());
}

// `bounds` is null if the settings have a range.
template <typename Real>
absl::StatusOr<typename Lattice<Real>::Axis> MakeAxis(const VoxelizeSettings& settings,
                                                      const EncodedBounds* bounds, int number) {
  typename Lattice<Real>::Axis axis{};
  HASHERY_ASSIGN_OR_RETURN(axis.size, SizeOf<Real>(settings.voxel_size[number]));
  axis.inverse_size = 1 / axis.size;
  Real cells = 0;
  if (bounds == nullptr) {
    HASHERY_ASSIGN_OR_RETURN(axis.min, Narrow<Real>("range_min", settings.range_min[number]));
    HASHERY_ASSIGN_OR_RETURN(axis.max, Narrow<Real>("range_max", settings.range_max[number]));
    const Real span = axis.Scale(axis.max, settings.convention);
    cells = settings.convention == Convention::kMmcv ? std::round(span)
                                                     : std::max(Real{1}, std::ceil(span));
  } else if (const double lowest = FromOrderedBits(bounds->lowest[number]); std::isfinite(lowest)) {
    axis.min = RoundDown(static_cast<Real>(lowest), settings.voxel_size[number]);
    axis.max = static_cast<Real>(-FromOrderedBits(bounds->negated_highest[number]));
    cells = std::floor(axis.Scale(axis.max, settings.convention));
  } else {
    return axis;  // There is no finite point, and so no cell.
  }

  // In double, since float32 cannot add one to a large count.
  const double needed = static_cast<double>(cells) + (bounds == nullptr ? 0 : 1);
  if (needed > std::numeric_limits<int32_t>::max()) {
    return InvalidArgument(
        "voxel_size: ", settings.voxel_size[number], " cuts the range ", axis.min, " to ", axis.max,
        " of axis ", number, " into ", needed,
        " cells, expected fewer than 2^31; use larger voxels or a smaller range");
  }
  axis.cells = static_cast<int32_t>(needed);
  return axis;
}

// The cell comes from a point's distance to the range's corner, so that must be precise too.
absl::Status CheckSpacing(Device& device, const Points<float>& points,
                          const Lattice<float>& lattice) {
  using Step = voxel_steps::FlagCoarsePoints;
  Step step{points, lattice};
  bool reaches_limit = false;
  for (int number = 0; number < lattice.dims; ++number) {
    const double min = lattice.axes[number].min, max = lattice.axes[number].max;
    step.limits[number] = Float32Limit(lattice.axes[number].size);
    reaches_limit |= std::max({-min, max, max - min}) >= step.limits[number];
  }
  if (!reaches_limit) return absl::OkStatus();

  HASHERY_ASSIGN_OR_RETURN(const auto readback,
                           Readback<Step::Flags>::Create(device, lattice.dims));
  // They are short enough to be in host memory.
  step.flags = readback.for_steps();
  std::fill_n(step.flags, lattice.dims, Step::Flags{});
  ForEach(device, points.count, step);
  HASHERY_RETURN_IF_ERROR(device.Wait());
  for (int number = 0; number < lattice.dims; ++number) {
    if (step.flags[number].far_from_zero != 0) {
      return Float32IsTooCoarse(number, step.limits[number], "leave strays out with a range");
    }
    if (step.flags[number].far_from_min != 0) {
      return InvalidArgument(
          "points: on axis ", number, " they are so far from the range's lower corner, ",
          lattice.axes[number].min, ", that float32 distances are further apart than a voxel; ",
          "use a range that is closer around them, float64 points, or larger voxels");
    }
  }
  return absl::OkStatus();
}

}  // namespace

template <typename Real>
absl::StatusOr<Lattice<Real>> MakeLattice(Device& device, const Points<Real>& points,
                                          const VoxelizeSettings& settings, int64_t batch) {
  const bool has_range = !settings.range_min.empty();
  EncodedBounds bounds{};
  if (!has_range) {
    HASHERY_ASSIGN_OR_RETURN(bounds, BoundsOf(device, points, settings.dims()));
  }

  Lattice<Real> lattice{.convention = settings.convention, .dims = settings.dims(), .cells = 1};
  int64_t cells_in_batch = std::max<int64_t>(batch, 1);
  for (int number = 0; number < lattice.dims; ++number) {
    auto& axis = lattice.axes[number];
    HASHERY_ASSIGN_OR_RETURN(axis, MakeAxis<Real>(settings, has_range ? nullptr : &bounds, number));
    if (__builtin_mul_overflow(cells_in_batch, axis.cells, &cells_in_batch)) {
      return InvalidArgument("voxel_size: the range has 2^63 cells or more, over ", batch,
                             " batch items; use larger voxels or a smaller range");
    }
    lattice.cells *= axis.cells;
  }
  if constexpr (std::is_same_v<Real, float>) {
    HASHERY_RETURN_IF_ERROR(CheckSpacing(device, points, lattice));
  }
  return lattice;
}

template absl::StatusOr<Lattice<float>> MakeLattice(Device&, const Points<float>&,
                                                    const VoxelizeSettings&, int64_t);
template absl::StatusOr<Lattice<double>> MakeLattice(Device&, const Points<double>&,
                                                     const VoxelizeSettings&, int64_t);

}  // namespace hashery
