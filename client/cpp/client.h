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
#include "engine/core/session_info.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

// The C++ client of a Hashery server. Every call blocks until its reply arrives. The files in
// proto/hashery/v1 describe each field of the replies.

namespace hashery {

namespace internal {
class Connection;
}  // namespace internal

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

struct InsertOptions {
  OnConflict on_conflict = OnConflict::kKeep;
};

struct FindOptions {
  // The columns to return. Left out, all of them; an empty vector asks for rows only.
  std::optional<std::vector<std::string>> columns;
};

struct InsertReply {
  Tensor rows;      // int64[n]
  Tensor inserted;  // bool[n]
};

struct FindReply {
  struct Column {
    std::string name;
    Tensor values;  // Zero for a key that is absent.
  };

  Tensor rows;  // int64[n], with -1 for a key that is absent.
  std::vector<Column> columns;

  bool found(int64_t position) const { return rows.values<int64_t>()[position] >= 0; }
  // A column's values, or null if the reply has no such column.
  const Tensor* column(absl::string_view name) const;
};

struct EraseReply {
  Tensor erased;  // bool[n]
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

// A table on a server. It is cheap to copy, safe to use from many threads at once, and may outlive
// the Client that gave it. Keys and values must have exactly the table's dtypes.
class TableHandle {
 public:
  const std::string& name() const { return opened_->name; }
  // The definition, as of when the table was opened.
  const TableSpec& spec() const { return opened_->table; }

  // `columns` may be any of the table's. A new row holds zero in the others.
  absl::StatusOr<InsertReply> Insert(const TensorView& keys,
                                     const std::vector<ColumnView>& columns = {},
                                     const InsertOptions& options = {}) const;
  absl::StatusOr<FindReply> Find(const TensorView& keys, const FindOptions& options = {}) const;
  absl::StatusOr<EraseReply> Erase(const TensorView& keys) const;
  // The number of keys.
  absl::StatusOr<int64_t> Size() const;

 private:
  friend class Client;
  TableHandle(std::shared_ptr<const internal::Connection> connection, SessionInfo opened)
      : connection_(std::move(connection)),
        opened_(std::make_shared<const SessionInfo>(std::move(opened))) {}

  std::shared_ptr<const internal::Connection> connection_;
  std::shared_ptr<const SessionInfo> opened_;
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

  // Every session, sorted by name.
  absl::StatusOr<std::vector<SessionInfo>> List() const;
  absl::StatusOr<SessionInfo> Describe(absl::string_view name) const;
  // Empties a session and keeps its definition.
  absl::Status Clear(absl::string_view name) const;
  absl::Status Delete(absl::string_view name) const;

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
