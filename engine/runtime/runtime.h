#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "engine/core/limits.h"
#include "engine/core/session_info.h"
#include "engine/runtime/batcher.h"
#include "engine/runtime/job_context.h"
#include "engine/runtime/requests.h"

namespace hashery {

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
  void Delete(const std::string& name, const Callback<std::monostate>& done);

  // These three answer at once, from what the last finished request left.
  absl::StatusOr<SessionInfo> Describe(const std::string& name) const;
  std::vector<SessionInfo> List() const;
  ServerInfo Info() const;

  void Submit(const TableRequest& request, const Callback<TableResult>& done);
  void Submit(const VoxelizeRequest& request, const Callback<VoxelizeResult>& done);

  const std::string& device_name() const { return context_.device.name(); }

 private:
  absl::StatusOr<std::shared_ptr<Session>> Find(const std::string& name) const;
  absl::StatusOr<SessionInfo> CreateTableNow(const std::string& name, const TableSpec& spec,
                                             bool exist_ok);
  // Runs `action` in the named session's turn.
  template <typename Result>
  void RunOnSession(const std::string& name,
                    const std::function<absl::StatusOr<Result>(Session&, Table&)>& action,
                    const Callback<Result>& done);

  JobContext context_;
  mutable std::mutex mutex_;
  // Guarded by mutex_, and changed only on the device's thread.
  std::map<std::string, std::shared_ptr<Session>> sessions_;
  const std::shared_ptr<Batcher::Queue> create_queue_ = std::make_shared<Batcher::Queue>();
  const std::shared_ptr<Batcher::Queue> voxelize_queue_ = std::make_shared<Batcher::Queue>();
  Batcher batcher_;
};

}  // namespace hashery
