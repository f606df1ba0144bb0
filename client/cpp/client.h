#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/connect_options.h"
#include "client/cpp/grid_handle.h"
#include "client/cpp/many_tables.h"
#include "client/cpp/occupancy_handle.h"
#include "client/cpp/pipeline.h"
#include "client/cpp/session_options.h"
#include "client/cpp/shard_errors.h"
#include "client/cpp/table_handle.h"
#include "client/cpp/tensors.h"
#include "client/cpp/voxelize_reply.h"
#include "engine/core/session_info.h"
#include "engine/core/shard_routing.h"
#include "engine/core/status.h"
#include "engine/core/table_spec.h"
#include "engine/core/tensor.h"
#include "engine/core/voxelize_settings.h"

// The C++ client of a Hashery server. This stores two vectors and reads them back:
//
//   HASHERY_ASSIGN_OR_RETURN(const Client client, Client::Connect("127.0.0.1:7411"));
//   const TableSpec spec{.key = {DType::kInt64},
//                        .columns = {{"embedding", {DType::kFloat32, {2}}}}};
//   HASHERY_ASSIGN_OR_RETURN(const TableHandle items, client.CreateTable("items", spec));
//
//   const std::vector<int64_t> keys = {5, 9};
//   const std::vector<std::array<float, 2>> vectors = {{0.1F, 0.2F}, {0.3F, 0.4F}};
//   HASHERY_RETURN_IF_ERROR(items.Insert(keys, {{"embedding", vectors}}).status());
//   HASHERY_ASSIGN_OR_RETURN(const FindReply found, items.Find(keys));
//   const std::span<const float> values = found.column("embedding")->values<float>();
//
// A call blocks until its reply arrives, unless it gives a Future. The files in proto/hashery/v1
// describe each field of the replies.

namespace hashery {

// Hears how many bytes have been moved, and about how many there are. An error from it stops the
// work, which then changes nothing.
using TransferProgress = std::function<absl::Status(int64_t done, int64_t total)>;

struct BackupOptions {
  TransferProgress progress;
};

struct BackupReply {
  int64_t bytes = 0;  // The file's size.
};

struct RestoreOptions {
  // Deletes a session that has the name, in the same step.
  bool replace = false;
  TransferProgress progress;
};

struct PublishOptions {
  // All() leaves out an optimizer's state.
  ColumnSelection columns = ColumnSelection::All();
  // The copies' name. Empty, the table's own.
  std::string name;
};

struct PublishReply {
  std::string version;
  // The keys that were read from the table, and sent to one copy or more.
  int64_t written = 0;
  int64_t erased = 0;
  int replaced = 0;  // The copies that got the whole table.
};

struct AllocateOptions {
  Memory memory = Memory::kHost;
  // For Memory::kGpu: the CUDA device, and the stream that uses the memory, which must outlive it.
  int gpu = 0;
  CUstream_st* stream = nullptr;
};

// One connection to a server, or one to each server of sharded tables. Copies share them, and any
// number of threads may call at once.
class Client {
 public:
  // Opens a connection of its own to "HOST:PORT" or "unix:PATH". Gives kUnavailable if no server
  // listens there, and waits for one that is recovering.
  //
  // Several addresses with commas between them are the shards of every table, in order. It is then
  // enough that one answers. Grids, Backup and Restore need a single server, as from shards().
  static absl::StatusOr<Client> Connect(absl::string_view address = DefaultServerAddress(),
                                        const ConnectOptions& options = {});
  // A copy whose calls, and the handles and pipelines that it gives, have this in place of
  // ConnectOptions::timeout.
  Client WithTimeout(std::optional<std::chrono::milliseconds> timeout) const;

  // As Connect takes it, so with commas if there are shards.
  std::string address() const;
  // 1 for a single server.
  int shard_count() const;
  // A client of each server alone, in order, on the same connections.
  std::vector<Client> shards() const;

  // With shards, their sums.
  absl::StatusOr<ServerInfo> Info() const;
  // Makes the server, a follower, the primary. Unless it is the standby, it first takes over from
  // the standby. `force` does without that, and may lose acknowledged writes.
  absl::StatusOr<ServerInfo> Promote(bool force = false) const;
  // Makes the follower at this address the standby of the server, a primary. `force` goes on
  // without an answer from the present standby, which must then not be promoted.
  absl::StatusOr<ServerInfo> SetStandby(absl::string_view address, bool force = false) const;
  // kGrpc or kSameHost: what carries the calls at present. With shards, kSameHost only if all have
  // it.
  TransportKind transport() const;

  // Memory for a call's input, with whatever it held before. On the same-host channel it is a
  // staging buffer, which the server reads in place. Otherwise, and with shards, it is ordinary
  // memory.
  absl::StatusOr<StagingTensor> Allocate(const TensorType& type,
                                         const AllocateOptions& options = {}) const;
  Pipeline NewPipeline() const;

  // With shards, the capacity and the limits are for the whole table, and are shared out evenly.
  // Another table's spec() makes one like it, defaults included, and untrained.
  absl::StatusOr<TableHandle> CreateTable(absl::string_view name, const TableSpec& spec,
                                          const CreateOptions& options = {}) const;
  // Gives kFailedPrecondition for a grid, and the problem of a session that is out of service.
  absl::StatusOr<TableHandle> OpenTable(absl::string_view name,
                                        const OpenOptions& options = {}) const;
  // One reply for each lookup, in order. It fails if any of them does. Each goes as through the
  // handle that this client last gave for its table.
  absl::StatusOr<std::vector<FindReply>> FindMany(const std::vector<Lookup>& lookups) const;
  FutureOf<std::vector<FindReply>> FindManyAsync(std::vector<Lookup> lookups) const;
  // The same for lookups of embeddings, whose tables share launches. Handles must come from this
  // Client, whose timeout holds.
  absl::StatusOr<std::vector<PoolReply>> PoolMany(const std::vector<PoolLookup>& lookups) const;
  FutureOf<std::vector<PoolReply>> PoolManyAsync(std::vector<PoolLookup> lookups) const;
  // The same for updates, each of another table. If a server refuses one, it applies none.
  absl::StatusOr<std::vector<UpdateReply>> UpdateMany(
      const std::vector<TableUpdate>& updates) const;
  FutureOf<std::vector<UpdateReply>> UpdateManyAsync(std::vector<TableUpdate> updates) const;

  // A single voxel size, as in {.voxel_size = {0.1}}, stands for three.
  absl::StatusOr<GridHandle> CreateGrid(absl::string_view name, GridSpec spec,
                                        const CreateOptions& options = {}) const;
  absl::StatusOr<GridHandle> OpenGrid(absl::string_view name,
                                      const OpenOptions& options = {}) const;

  absl::StatusOr<OccupancyHandle> CreateOccupancy(absl::string_view name, const OccupancySpec& spec,
                                                  const CreateOptions& options = {}) const;
  absl::StatusOr<OccupancyHandle> OpenOccupancy(absl::string_view name,
                                                const OpenOptions& options = {}) const;

  // Every session, sorted by name. One that is `out_of_service` has a `problem`.
  absl::StatusOr<std::vector<SessionInfo>> List() const;
  absl::StatusOr<SessionInfo> Describe(absl::string_view name) const;
  // Empties a session and keeps its definition.
  absl::Status Clear(absl::string_view name) const;
  absl::Status Delete(absl::string_view name) const;
  // With `replace`, callers of the new name see the old session or this one, and never a gap. It
  // goes as through the handle that this client last gave for `name`, if any.
  absl::Status Rename(absl::string_view name, absl::string_view new_name,
                      const RenameOptions& options = {}) const;

  // Makes a copy of a table with `track_changes` equal to it, on each of the servers. A copy knows
  // the version that it holds, and gets what has changed since. Its readers see that whole or not
  // at all, or if it is sharded, each shard's part. One that is new, too far behind, or changed by
  // someone else is replaced in one step. A server that fails does not keep the others from their
  // delta.
  absl::StatusOr<PublishReply> Publish(absl::string_view name, const std::vector<Client>& to,
                                       const PublishOptions& options = {}) const;

  // Writes the session to the server's disk and cuts its log.
  absl::StatusOr<SessionInfo> Snapshot(absl::string_view name) const;
  // Copies the session, as of one moment, to a file on this host. The file appears whole and
  // flushed to disk, or not at all. "-" is standard output.
  absl::StatusOr<BackupReply> Backup(absl::string_view name, const std::string& path,
                                     const BackupOptions& options = {}) const;
  // Makes a session from a backup file, in one step. "-" is standard input.
  absl::StatusOr<SessionInfo> Restore(absl::string_view name, const std::string& path,
                                      const RestoreOptions& options = {}) const;

  // Groups float32 or float64 [n, k] points by cell. A single voxel size stands for three axes,
  // unless the range has one axis too.
  // `row_splits` rises from 0 to n and divides the points into a batch; empty, they are one item.
  absl::StatusOr<VoxelizeReply> Voxelize(const TensorInput& points,
                                         const VoxelizeSettings& settings,
                                         std::span<const int64_t> row_splits = {},
                                         const ReadOptions& options = {}) const;
  FutureOf<VoxelizeReply> VoxelizeAsync(const TensorInput& points, const VoxelizeSettings& settings,
                                        std::span<const int64_t> row_splits = {},
                                        const ReadOptions& options = {}) const;

 private:
  friend class Pipeline;
  explicit Client(std::shared_ptr<const internal::Servers> servers)
      : servers_(std::move(servers)) {}

  std::shared_ptr<const internal::Servers> servers_;
};

}  // namespace hashery
