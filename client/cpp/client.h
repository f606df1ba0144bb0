#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/table_handle.h"
#include "engine/core/session_info.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

// The C++ client of a Hashery server. Every call blocks until its reply arrives. The files in
// proto/hashery/v1 describe each field of the replies.

namespace hashery {

inline constexpr absl::string_view kDefaultServerAddress = "127.0.0.1:7411";

struct ConnectOptions {
  // How long Connect waits for a host that neither answers nor refuses.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  // How long each later call may take. A write that times out may still have happened.
  std::optional<std::chrono::milliseconds> timeout;
};

struct CreateOptions {
  // Opens the table if it exists with the same key and columns.
  bool exist_ok = false;
};

struct RenameOptions {
  // Deletes a session that has the new name, in the same step.
  bool replace = false;
};

// One table's part of FindMany.
struct Lookup {
  std::string table;
  TensorView keys;
  FindOptions options;
};

struct VoxelizeReply {
  Tensor voxel_coords;      // int32[voxels, dims]
  Tensor point_indices;     // int64[kept]
  Tensor point_row_splits;  // int64[voxels + 1]
  Tensor batch_splits;      // int64[batch + 1]
  std::vector<int64_t> grid_shape;
  std::vector<double> range_min;
  Dropped dropped;
  std::string device;
};

// One connection to a server. Copies share it, and any number of threads may call at once.
class Client {
 public:
  // Opens a connection of its own to "HOST:PORT" or "unix:PATH". Gives kUnavailable if no server
  // answers there.
  static absl::StatusOr<Client> Connect(absl::string_view address = kDefaultServerAddress,
                                        const ConnectOptions& options = {});

  absl::StatusOr<ServerInfo> Info() const;

  absl::StatusOr<TableHandle> CreateTable(absl::string_view name, const TableSpec& spec,
                                          const CreateOptions& options = {}) const;
  absl::StatusOr<TableHandle> OpenTable(absl::string_view name) const;
  // One reply for each lookup, in order. It fails if any of them does.
  absl::StatusOr<std::vector<FindReply>> FindMany(const std::vector<Lookup>& lookups) const;

  // Every session, sorted by name.
  absl::StatusOr<std::vector<SessionInfo>> List() const;
  absl::StatusOr<SessionInfo> Describe(absl::string_view name) const;
  // Empties a session and keeps its definition.
  absl::Status Clear(absl::string_view name) const;
  absl::Status Delete(absl::string_view name) const;
  // With `replace`, callers of the new name see the old session or this one, and never a gap.
  absl::Status Rename(absl::string_view name, absl::string_view new_name,
                      const RenameOptions& options = {}) const;

  // Groups float32 or float64 [n, k] points by cell. A single voxel size stands for three axes,
  // unless the range has one axis too.
  // `row_splits` rises from 0 to n and divides the points into a batch; empty, they are one item.
  absl::StatusOr<VoxelizeReply> Voxelize(const TensorView& points, const VoxelizeSettings& settings,
                                         std::span<const int64_t> row_splits = {}) const;

 private:
  explicit Client(std::shared_ptr<const internal::Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<const internal::Connection> connection_;
};

}  // namespace hashery
