#include "engine/library/engine.h"

#include "engine/library/internal/shared_device.h"
#include "engine/voxel/voxelize.h"

namespace hashery::engine {
namespace {

// On another thread cudaStreamPerThread is another stream. The default one is ordered with them
// all.
Stream OnAnyThread(Stream stream) {
  constexpr uintptr_t kPerThreadStream = 2;
  return reinterpret_cast<uintptr_t>(stream) == kPerThreadStream ? nullptr : stream;
}

// What Voxels::owner holds.
struct VoxelMemory {
  VoxelMemory(std::shared_ptr<library::SharedDevice> device, Stream stream)
      : device(std::move(device)), stream(OnAnyThread(stream)) {}
  ~VoxelMemory() {
    if (voxels) device->Free(stream, [this] { voxels.reset(); });
  }

  const std::shared_ptr<library::SharedDevice> device;
  const Stream stream;
  std::optional<hashery::Voxels> voxels;
};

absl::StatusOr<TensorType> TypeOfPoints(const VoxelizeArgs& args) {
  if (args.fields < 1) {
    return InvalidArgument("fields: got ", args.fields,
                           ", expected the numbers to a point, such as 3 for x, y and z");
  }
  if (args.points.size() % args.fields != 0) {
    return InvalidArgument("points: got ", args.points.size(),
                           " numbers, expected a multiple of fields, which is ", args.fields);
  }
  TensorType type{args.points.dtype(), {args.points.size() / args.fields, args.fields}};
  HASHERY_RETURN_IF_ERROR(WithContext(type.CheckedBytes().status(), "points"));
  return type;
}

Voxels ViewOf(const hashery::Voxels& found, const TensorType& points,
              const VoxelizeSettings& settings) {
  const int64_t size = found.total.voxels;
  const auto span_of = [](const auto* data, int64_t count) { return std::span(data, count); };
  const auto reals_of = [&](const Buffer<std::byte>& buffer) {
    return ConstSpan(points.dtype, buffer.data(), buffer.bytes() / ByteWidth(points.dtype));
  };
  Voxels voxels{.size = size,
                .grid_shape = found.grid_shape,
                .range_min = found.range_min,
                .dropped = found.total.dropped,
                .voxel_coords = span_of(found.voxel_coords,
                                        size * (settings.dims() + (settings.batch_index ? 1 : 0))),
                .batch_splits = span_of(found.batch_splits, std::ssize(found.items) + 1),
                .voxels = reals_of(found.dense),
                .counts = span_of(found.counts.data(), found.counts.size()),
                .means = reals_of(found.means)};
  if (settings.ragged) {
    voxels.point_indices = span_of(found.point_indices, found.total.kept_points);
    voxels.point_row_splits = span_of(found.point_row_splits, size + 1);
  }
  if (settings.point_voxels) voxels.point_voxels = span_of(found.point_voxels, points.shape[0]);
  return voxels;
}

}  // namespace

absl::StatusOr<Device> Device::Open(absl::string_view name, const DeviceOptions& options) {
  if (options.host_memory_limit_bytes < 0) {
    return InvalidArgument("host_memory_limit_bytes: got ", options.host_memory_limit_bytes,
                           ", expected 0 for the default, or more");
  }
  HASHERY_ASSIGN_OR_RETURN(auto device,
                           library::SharedDevice::Open(name, options.memory_limit_bytes,
                                                       options.host_memory_limit_bytes));
  return Device(std::move(device));
}

const std::string& Device::name() const { return device_->device().name(); }
bool Device::is_gpu() const { return !device_->device().is_cpu(); }
int64_t Device::memory_bytes() const { return device_->device().budget().used(); }

absl::StatusOr<Table> Device::CreateTable(const TableSpec& spec) const {
  std::unique_ptr<hashery::Table> table;
  HASHERY_RETURN_IF_ERROR(device_->Run(std::nullopt, [&]() -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(table, hashery::Table::Create(device_->device(), spec));
    return absl::OkStatus();
  }));
  return Table(std::make_shared<library::SharedTable>(device_, std::move(table)));
}

absl::StatusOr<Voxels> Device::Voxelize(const VoxelizeArgs& args, Stream stream) const {
  VoxelizeSettings settings = args.settings;
  if (settings.dims() == 1 && settings.range_min.size() != 1) {
    settings.voxel_size = std::vector(3, settings.voxel_size.front());
  }
  HASHERY_ASSIGN_OR_RETURN(const TensorType type, TypeOfPoints(args));
  const std::array<int64_t, 2> one_item = {0, type.shape[0]};
  const std::span<const int64_t> splits = args.row_splits.empty() ? one_item : args.row_splits;
  HASHERY_RETURN_IF_ERROR(ValidateVoxelize(
      type, args.row_splits.empty() ? std::nullopt : std::optional(splits), settings));

  const auto memory = std::make_shared<VoxelMemory>(device_, stream);
  HASHERY_RETURN_IF_ERROR(device_->Run(stream, [&]() -> absl::Status {
    library::Arguments given(device_->device());
    const void* points = given.List("points", args.points, {type.dtype, {args.fields}});
    HASHERY_RETURN_IF_ERROR(given.status());
    HASHERY_ASSIGN_OR_RETURN(memory->voxels,
                             hashery::Voxelize(given.device(), type, points, splits, settings));
    return absl::OkStatus();
  }));
  Voxels voxels = ViewOf(*memory->voxels, type, settings);
  voxels.owner = memory;
  return voxels;
}

absl::Status Device::Wait() const {
  return device_->Run(std::nullopt, [this] { return device_->device().Wait(); });
}

}  // namespace hashery::engine
