#pragma once

#include <future>
#include <map>
#include <memory>
#include <string>

#include "engine/verbs/grid/erase_voxels.h"
#include "engine/verbs/grid/find_nearest.h"
#include "engine/verbs/grid/find_voxels.h"
#include "engine/verbs/grid/insert_points.h"
#include "engine/verbs/grid/merge_voxels.h"
#include "engine/verbs/occupancy/erase_cells.h"
#include "engine/verbs/occupancy/insert_scan.h"
#include "engine/verbs/occupancy/scan_cells.h"
#include "engine/verbs/table/import_rows.h"
#include "engine/verbs/table/pool.h"
#include "engine/verbs/table/read_rows.h"
#include "engine/verbs/table/scan_rows.h"
#include "engine/verbs/table/update.h"
#include "engine/verbs/upkeep/add_column.h"
#include "engine/verbs/upkeep/drop_column.h"
#include "engine/verbs/upkeep/freeze.h"
#include "engine/verbs/upkeep/get_stats.h"
#include "engine/verbs/upkeep/move_column.h"
#include "engine/verbs/upkeep/reserve.h"
#include "engine/verbs/upkeep/set_index.h"
#include "engine/verbs/upkeep/shrink.h"
#include "tests/engine/support/fake_file_system.h"
#include "tests/engine/support/table_request.h"

namespace hashery {

// Calls `start` with a callback, and gives what `keep` makes of the result.
template <typename Result, typename Start, typename Keep>
auto Ask(const Start& start, Keep keep) {
  using Kept = std::invoke_result_t<Keep, absl::StatusOr<Result>>;
  const auto promise = std::make_shared<std::promise<Kept>>();
  auto answer = promise->get_future();
  start(
      [promise, keep](const absl::StatusOr<Result>& result) { promise->set_value(keep(result)); });
  return answer;
}

// All that a result says, as bytes that can be compared.
using Answer = absl::StatusOr<std::string>;
// The definition and rows of each session, or its problem, by name.
using Sessions = std::map<std::string, std::string>;

std::string Text(std::monostate nothing);
std::string Text(const TensorView& tensor);
std::string Text(const verbs::Update::Result& result);
std::string Text(const TableResult& result);
std::string Text(const RowBatchView& batch);
std::string Text(const TableStats& stats);
std::string Text(const SessionInfo& info);
std::string Text(const InsertedPoints& counts);
std::string Text(const MergedVoxels& counts);
std::string Text(const verbs::VoxelBatchView& batch);
std::string Text(const verbs::EraseVoxels::Result& result);
std::string Text(const InsertedScan& counts);
std::string Text(const verbs::EraseCells::Result& result);
std::string Text(const verbs::ScanCells::Result& page);
std::string Text(const VoxelizeResult& result);

template <typename Result>
Answer AnswerOf(const absl::StatusOr<Result>& result) {
  return result.ok() ? Answer(Text(*result)) : result.status();
}

// A runtime on a data directory, as one run of a server, with calls that block.
class Host {
 public:
  static constexpr const char* kPath = "/var/data";

  static absl::StatusOr<std::unique_ptr<Host>> Start(Device& device, FileSystem& files,
                                                     const RuntimeOptions& options = {});

  Runtime& runtime() { return *runtime_; }

  Answer Create(const CreateRequest& request);
  Answer Clear(const std::string& name, const RequestId& id = {});
  Answer Rename(const std::string& name, const std::string& new_name);
  Answer Delete(const std::string& name);
  Answer Snapshot(const std::string& name);
  Answer Backup(const std::string& name);
  Answer Restore(const std::string& name, const std::string& backup);

  std::future<Answer> Send(const TableRequest& request);
  template <typename AnyVerb>
  std::future<Answer> Send(const verbs::Envelope& envelope, const AnyVerb& verb) {
    using Result = typename AnyVerb::Result;
    return Ask<Result>([&](auto done) { runtime_->Submit(envelope, verb, done); },
                       AnswerOf<Result>);
  }
  std::future<Answer> Send(const VoxelizeRequest& request);

  // Keeps the session in its turn until the promise is kept or dropped, so that requests pile up.
  std::promise<void> Hold(const std::string& name);

  Answer Dump(const std::string& name);
  // Waits for any session that is being reloaded.
  Sessions DumpAll();

 private:
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<Runtime> runtime_;
};

// Calls `attempt` until it gives something other than UNAVAILABLE, as a client does.
Answer UntilAvailable(const std::function<Answer()>& attempt);

}  // namespace hashery
