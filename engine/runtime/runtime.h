#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "engine/core/limits.h"
#include "engine/core/session_info.h"
#include "engine/runtime/batcher.h"
#include "engine/runtime/job_context.h"
#include "engine/runtime/requests.h"

namespace hashery {

class Catalog;
class Session;
class Table;

struct RuntimeOptions {
  int64_t max_message_bytes = kDefaultMaxMessageBytes;
  BatcherOptions batcher;
};

// The named sessions of one device, and the only way to it. Any thread may call. A request is
// checked on the caller's thread, and then waits in its session's queue for the device's thread.
class Runtime {
 public:
  explicit Runtime(Device& device, const RuntimeOptions& options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  void CreateTable(const std::string& name, const TableSpec& spec, bool exist_ok,
                   const Callback<SessionInfo>& done);
  void Clear(const std::string& name, const Callback<SessionInfo>& done);
  void Rename(const std::string& name, const std::string& new_name, bool replace,
              const Callback<SessionInfo>& done);
  void Delete(const std::string& name, const Callback<std::monostate>& done);

  // These three answer at once, from what the last finished request left.
  absl::StatusOr<SessionInfo> Describe(const std::string& name) const;
  std::vector<SessionInfo> List() const;
  ServerInfo Info() const;

  void Submit(const TableRequest& request, const Callback<TableResult>& done);
  // Passes each find's result to `each`, with its position, and then calls `done`.
  void FindMany(const std::vector<TableRequest>& finds,
                const std::function<void(size_t, const TableResult&)>& each,
                const Callback<std::monostate>& done);
  void Submit(const ReadRowsRequest& request, const Callback<RowBatchView>& done);
  void Submit(const ImportRowsRequest& request, const Callback<std::monostate>& done);
  // The result must not outlive the runtime.
  absl::StatusOr<std::unique_ptr<Pages>> Scan(const ScanRequest& request);

  void Reserve(const std::string& name, int64_t capacity, const Callback<TableStats>& done);
  void Shrink(const std::string& name, const Callback<TableStats>& done);
  void SetIndex(const std::string& name, IndexKind index, const Callback<TableStats>& done);
  void GetStats(const std::string& name, const Callback<TableStats>& done);

  void Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done);

  const std::string& device_name() const { return context_.device.name(); }

 private:
  // Queues the job that make_job(session) returns, or passes the failure to `done`.
  template <typename Result, typename MakeJob>
  void SubmitTo(const std::string& name, const Callback<Result>& done, const MakeJob& make_job);
  // Answers with what action(table, session) returns in the session's turn.
  template <typename Result, typename Action>
  void RunOnTable(const std::string& name, const Callback<Result>& done, const Action& action);

  JobContext context_;
  const std::shared_ptr<Batcher::Queue> create_queue_ = std::make_shared<Batcher::Queue>();
  const std::shared_ptr<Batcher::Queue> voxelize_queue_ = std::make_shared<Batcher::Queue>();
  Batcher batcher_;
  const std::unique_ptr<Catalog> catalog_;
};

}  // namespace hashery
