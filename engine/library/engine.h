#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/core/status.h"
#include "engine/core/voxelize_settings.h"
#include "engine/library/spans.h"
#include "engine/library/table.h"
#include "engine/library/table_view.h"

// Hashery's tables and voxelize inside your own process, with no server and no files. The results
// are a server's, bit for bit, on either device.
//
// Arrays are in the device's memory: the host's for "cpu", and that GPU's for "cuda:N". They are
// used in place. On the CPU a call has ended when it returns. On a GPU it acts like a kernel on the
// stream that it is given: it starts after the work queued there before, the work queued after sees
// its results, and its arrays must live until the stream gets that far.

namespace hashery::library {
class SharedDevice;
}  // namespace hashery::library

namespace hashery::engine {

struct DeviceOptions {
  // For all its tables and calls. 0 is all that is free of a GPU, or up to 3/4 of the host's
  // memory.
  int64_t memory_limit_bytes = 0;
  // For its tables' host columns. 0 is up to 3/4 of the host's memory.
  int64_t host_memory_limit_bytes = 0;
};

struct VoxelizeArgs {
  // float32 or float64, with `fields` numbers to a point: the position, and then any features.
  ConstSpan points{};
  int64_t fields = 0;
  // A single voxel size stands for three axes, unless the range has one axis too.
  VoxelizeSettings settings{};
  // In host memory. It rises from 0 to the number of points and divides them into a batch. Empty,
  // they are one item.
  std::span<const int64_t> row_splits{};
};

// An array that the settings did not ask for is empty.
struct Voxels {
  int64_t size = 0;  // The number of voxels.
  std::vector<int64_t> grid_shape;
  std::vector<double> range_min;
  Dropped dropped;

  // These are in the device's memory.
  std::span<const int32_t> voxel_coords;      // [size, dims], or dims + 1 with batch_index.
  std::span<const int64_t> point_indices;     // [kept], with ragged.
  std::span<const int64_t> point_row_splits;  // [size + 1], with ragged.
  std::span<const int64_t> batch_splits;      // [batch + 1]
  ConstSpan voxels;                           // [size, max_points_per_voxel, fields], with dense.
  std::span<const int32_t> counts;            // [size], with dense or means.
  ConstSpan means;                            // [size, fields], with means.
  std::span<const int64_t> point_voxels;      // [points], with point_voxels.

  // Keeps the arrays. When its last copy goes, they are freed after the work that the call's stream
  // holds by then, so that stream must outlive it.
  std::shared_ptr<const void> owner;
};

// One table's part of PoolMany and of UpdateMany.
struct PoolLookup {
  Table table;
  PoolArgs args;
};
struct TableUpdate {
  Table table;
  UpdateArgs args;
};

// A GPU or the CPU, with a memory limit and one queue of work. Copies share it, and any number of
// threads may call at once. Calls on a device and its tables take turns; open it twice for work
// that should overlap. No call changes the thread's current CUDA device.
class Device {
 public:
  // Opens "cpu", "cuda:N", or "auto": the first GPU if it is usable, and otherwise the CPU.
  static absl::StatusOr<Device> Open(absl::string_view name, const DeviceOptions& options = {});

  // "cpu" or "cuda:N".
  const std::string& name() const;
  bool is_gpu() const;
  // What its tables and results hold, apart from host columns.
  int64_t memory_bytes() const;

  // The table lives in memory alone, whatever spec.durability says.
  absl::StatusOr<Table> CreateTable(const TableSpec& spec) const;

  // These two share launches among tables of this device. Lookups take effect in order, so those
  // before one that fails may have inserted their keys.
  absl::Status PoolMany(const std::vector<PoolLookup>& lookups, Stream stream = nullptr) const;
  // Each update is of another table. If one is refused, none is applied.
  absl::StatusOr<std::vector<int64_t>> UpdateMany(const std::vector<TableUpdate>& updates,
                                                  Stream stream = nullptr) const;

  // Groups points by cell. It waits for the stream, since the number of voxels is in the result.
  absl::StatusOr<Voxels> Voxelize(const VoxelizeArgs& args, Stream stream = nullptr) const;

  // Returns when the work of every earlier call has ended, with the GPU's fault if there was one.
  absl::Status Wait() const;

 private:
  explicit Device(std::shared_ptr<library::SharedDevice> device) : device_(std::move(device)) {}

  // Checks every entry within one turn, and gives `work` what the engine takes for them.
  template <typename Entry, typename Work>
  absl::Status RunOnMany(absl::string_view field, const std::vector<Entry>& entries, Stream stream,
                         Work work) const;

  std::shared_ptr<library::SharedDevice> device_;
};

}  // namespace hashery::engine
