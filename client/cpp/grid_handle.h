#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/change_reader.h"
#include "client/cpp/future.h"
#include "client/cpp/page_reader.h"
#include "client/cpp/session_options.h"
#include "client/cpp/tensors.h"
#include "engine/core/grid_spec.h"
#include "engine/core/registration.h"
#include "engine/core/session_info.h"

// The client's calls on one grid. proto/hashery/v1/grid.proto describes each field.

namespace hashery {

namespace internal {
class OpenedSession;
class Servers;
}  // namespace internal

struct VoxelScanOptions {
  VoxelFilter filter;
  // The most voxels in a page, or 0 for about 2 MiB of them.
  int64_t page_rows = 0;
  bool with_states = false;
};

// One voxel for each entry of a request or of a page. Where there is none, the row is -1, the cell
// and the count are 0, and every float is NaN.
struct VoxelsReply {
  SharedTensor rows;                  // int64[n]
  SharedTensor coords;                // int32[n, 3]
  SharedTensor counts;                // int64[n]
  SharedTensor centroids;             // float64[n, 3]
  SharedTensor times;                 // float64[n]
  std::vector<NamedTensor> features;  // Each float64[n]
  SharedTensor distances;             // float64[n], from Nearest only.
  SharedTensor normals;               // float64[n, 3], from a grid with covariance.
  SharedTensor covariances;           // float64[n, 3, 3], likewise.
  SharedTensor states;                // uint64[n, w], from a Scan `with_states`.

  // As FindReply's.
  bool found(int64_t position) const { return internal::RowAt(rows, position).value() >= 0; }
  // A feature's values, or null if the grid has no such feature.
  const SharedTensor* feature(absl::string_view name) const {
    return internal::FindNamed(features, name);
  }
};

struct EraseVoxelsReply {
  int64_t count = 0;
  SharedTensor erased;  // bool[n], from EraseCells only.
};

using VoxelScanReader = PageReader<VoxelsReply>;

// A page of a delta: the voxels that were written, and the cells that were erased.
struct VoxelChanges : VoxelsReply {
  SharedTensor erased;  // int32[m, 3]
};

using VoxelChangeReader = ChangeReader<VoxelChanges>;

// A grid on a server. It is cheap to copy, safe to use from many threads at once, and may outlive
// the Client that gave it. Each call goes to whichever grid has the name then. Points are float32
// or float64 [n, k] with x, y and z first, and cells are int32[n, 3]. It hears of lost writes
// as a TableHandle does.
class GridHandle {
 public:
  const std::string& name() const;
  // These two are as of when the grid was opened.
  const SessionInfo& description() const;
  const GridSpec& spec() const;
  // A copy whose calls have this in place of ConnectOptions::timeout.
  GridHandle WithTimeout(std::optional<std::chrono::milliseconds> timeout) const;

  // The columns after the position are the grid's features, in order. Further ones are ignored. A
  // grid whose features are not those of spec() refuses the call.
  absl::StatusOr<InsertedPoints> Insert(const TensorInput& points,
                                        const InsertPointsOptions& placement = {},
                                        const WriteOptions& options = {}) const;

  // The voxel that each point is in.
  absl::StatusOr<VoxelsReply> Find(const TensorInput& points,
                                   const ReadOptions& options = {}) const;
  absl::StatusOr<VoxelsReply> FindCells(const TensorInput& cells,
                                        const ReadOptions& options = {}) const;
  // The voxel whose centroid is nearest to each point, if it is within `radius`.
  absl::StatusOr<VoxelsReply> Nearest(const TensorInput& points, double radius,
                                      const ReadOptions& options = {}) const;
  // The `k` nearest, in order. Each tensor has a second axis of that length, and `found` counts
  // along both.
  absl::StatusOr<VoxelsReply> NearestK(const TensorInput& points, double radius, int32_t k,
                                       const ReadOptions& options = {}) const;
  // The pose at which a scan lies on the grid's surfaces. Check `converged` before you use it.
  absl::StatusOr<Registration> Register(const TensorInput& points, const RegisterOptions& how = {},
                                        const ReadOptions& options = {}) const;
  // Starts reading voxels in row order, while other calls go on. The server's refusal comes from
  // the reader's first Next.
  absl::StatusOr<VoxelScanReader> Scan(const VoxelScanOptions& options = {}) const;
  // As TableHandle's.
  absl::StatusOr<VoxelChangeReader> Changes(absl::string_view since = {},
                                            int64_t page_rows = 0) const;

  // Adds the voxels of a grid on any server. They are all read first, and then go in one request
  // unless `allow_split`. With a pose, each goes whole into the cell of its moved centroid.
  absl::StatusOr<MergedVoxels> Merge(const GridHandle& other, const std::optional<Pose>& pose = {},
                                     const WriteOptions& options = {}) const;
  // The same for some `coords` and `states` of a grid whose definition is `source`.
  absl::StatusOr<MergedVoxels> MergeVoxels(const GridSpec& source, const TensorInput& cells,
                                           const TensorInput& states,
                                           const std::optional<Pose>& pose = {},
                                           const WriteOptions& options = {}) const;

  // Erases the voxels that meet every condition. There must be one; Client::Clear erases all.
  absl::StatusOr<EraseVoxelsReply> Erase(const VoxelFilter& filter) const;
  absl::StatusOr<EraseVoxelsReply> EraseCells(const TensorInput& cells,
                                              const WriteOptions& options = {}) const;

  // The same calls, on the client's own threads and in no fixed order. A Pipeline keeps the order.
  FutureOf<InsertedPoints> InsertAsync(const TensorInput& points,
                                       const InsertPointsOptions& placement = {},
                                       const WriteOptions& options = {}) const;
  FutureOf<VoxelsReply> FindAsync(const TensorInput& points, const ReadOptions& options = {}) const;
  FutureOf<VoxelsReply> FindCellsAsync(const TensorInput& cells,
                                       const ReadOptions& options = {}) const;
  FutureOf<VoxelsReply> NearestAsync(const TensorInput& points, double radius,
                                     const ReadOptions& options = {}) const;
  FutureOf<VoxelsReply> NearestKAsync(const TensorInput& points, double radius, int32_t k,
                                      const ReadOptions& options = {}) const;
  FutureOf<Registration> RegisterAsync(const TensorInput& points, const RegisterOptions& how = {},
                                       const ReadOptions& options = {}) const;
  FutureOf<EraseVoxelsReply> EraseAsync(const VoxelFilter& filter) const;
  FutureOf<EraseVoxelsReply> EraseCellsAsync(const TensorInput& cells,
                                             const WriteOptions& options = {}) const;

  // The number of voxels.
  absl::StatusOr<int64_t> Size() const;
  // As TableHandle's.
  absl::Status Rename(absl::string_view new_name, const RenameOptions& options = {}) const;

 private:
  friend class Client;
  friend class Pipeline;
  GridHandle(std::shared_ptr<const internal::Servers> servers,
             std::shared_ptr<const internal::OpenedSession> opened)
      : servers_(std::move(servers)), opened_(std::move(opened)) {}

  absl::StatusOr<SessionInfo> Describe() const;

  std::shared_ptr<const internal::Servers> servers_;
  std::shared_ptr<const internal::OpenedSession> opened_;
};

}  // namespace hashery
