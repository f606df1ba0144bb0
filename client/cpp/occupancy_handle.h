#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/change_reader.h"
#include "client/cpp/future.h"
#include "client/cpp/page_reader.h"
#include "client/cpp/session_options.h"
#include "client/cpp/tensors.h"
#include "engine/core/occupancy_spec.h"
#include "engine/core/session_info.h"

// The client's calls on one occupancy map. proto/hashery/v1/occupancy.proto describes each field.

namespace hashery {

namespace internal {
class OpenedSession;
class Servers;
}  // namespace internal

// IsOccupied and IsFree tell what a cell's log-odds say.
struct CellsReply {
  SharedTensor coords;    // int32[n, 3]
  SharedTensor log_odds;  // float32[n], and NaN for an unknown cell.
};

struct CellScanOptions {
  CellFilter filter;
  // The most cells in a page, or 0 for 2 MiB of them.
  int64_t page_rows = 0;
};

using CellScanReader = PageReader<CellsReply>;

// A page of a delta. Block b has the cells from 8 * b on.
struct CellChanges {
  SharedTensor blocks;          // int32[n, 3]
  SharedTensor block_log_odds;  // float32[n, 8, 8, 8], by z, y and x.
  SharedTensor erased_blocks;   // int32[m, 3]
};

using CellChangeReader = ChangeReader<CellChanges>;

struct RayHitsReply {
  SharedTensor found;      // bool[n]
  SharedTensor coords;     // int32[n, 3]
  SharedTensor distances;  // float64[n], and NaN where nothing was found.
};

struct CostmapReply {
  SharedTensor cells;  // int8[h, w] of kUnknownCost, kFreeCost and kOccupiedCost, y rising by row.
  std::array<double, 2> origin{};
  double resolution = 0;
};

// An occupancy map on a server. It is copied, shared among threads and told of lost writes as a
// GridHandle is. Points, origins and directions are float32 or float64 [n, k] with x, y and z
// first.
class OccupancyHandle {
 public:
  const std::string& name() const;
  // These two are as of when the map was opened.
  const SessionInfo& description() const;
  const OccupancySpec& spec() const;
  // A copy whose calls have this in place of ConnectOptions::timeout.
  OccupancyHandle WithTimeout(std::optional<std::chrono::milliseconds> timeout) const;

  // Casts a ray from the sensor to each point of one scan. It is never split.
  absl::StatusOr<InsertedScan> Insert(const TensorInput& points,
                                      const InsertScanOptions& sensor = {},
                                      const WriteOptions& options = {}) const;

  absl::StatusOr<CellsReply> Find(const TensorInput& points, const ReadOptions& options = {}) const;
  absl::StatusOr<CellsReply> FindCells(const TensorInput& cells,
                                       const ReadOptions& options = {}) const;
  // The first occupied cell along each ray. Each has its own origin, or all have the one given.
  absl::StatusOr<RayHitsReply> Raycast(const TensorInput& origins, const TensorInput& directions,
                                       double max_range, const ReadOptions& options = {}) const;
  absl::StatusOr<RayHitsReply> RaycastFrom(const Position& origin, const TensorInput& directions,
                                           double max_range, const ReadOptions& options = {}) const;
  // Reads the known cells, while other calls go on. A refusal comes from the reader's first Next.
  absl::StatusOr<CellScanReader> Scan(const CellScanOptions& options = {}) const;
  // As TableHandle's, for the blocks in which a cell has changed.
  absl::StatusOr<CellChangeReader> Changes(absl::string_view since = {},
                                           int64_t page_rows = 0) const;
  absl::StatusOr<CostmapReply> Costmap(const CostmapBounds& bounds) const;

  // Makes the cells that meet every condition unknown, and returns how many there were. There must
  // be a condition; Client::Clear erases all.
  absl::StatusOr<int64_t> Erase(const CellFilter& filter) const;

  // The same calls, on the client's own threads and in no fixed order. A Pipeline keeps the order.
  FutureOf<InsertedScan> InsertAsync(const TensorInput& points,
                                     const InsertScanOptions& sensor = {},
                                     const WriteOptions& options = {}) const;
  FutureOf<CellsReply> FindAsync(const TensorInput& points, const ReadOptions& options = {}) const;
  FutureOf<RayHitsReply> RaycastAsync(const TensorInput& origins, const TensorInput& directions,
                                      double max_range, const ReadOptions& options = {}) const;
  FutureOf<CostmapReply> CostmapAsync(const CostmapBounds& bounds) const;

  // The number of blocks.
  absl::StatusOr<int64_t> Size() const;
  // As TableHandle's.
  absl::Status Rename(absl::string_view new_name, const RenameOptions& options = {}) const;

 private:
  friend class Client;
  friend class Pipeline;
  OccupancyHandle(std::shared_ptr<const internal::Servers> servers,
                  std::shared_ptr<const internal::OpenedSession> opened)
      : servers_(std::move(servers)), opened_(std::move(opened)) {}

  std::shared_ptr<const internal::Servers> servers_;
  std::shared_ptr<const internal::OpenedSession> opened_;
};

}  // namespace hashery
