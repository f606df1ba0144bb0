#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/core/session_info.h"
#include "engine/runtime/batcher.h"
#include "engine/runtime/job_context.h"
#include "engine/table/table.h"

namespace hashery {

absl::Status SessionNotFound(absl::string_view name);

// A named table and its queue. Only the device's thread touches the table; any thread may read the
// rest. Requests share its ownership, so those under way when it is replaced finish on it.
class Session {
 public:
  Session(Batcher& batcher, std::string name, std::unique_ptr<Table> table);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // As created. The key and the columns never change.
  const TableSpec& spec() const { return spec_; }
  SessionInfo Describe() const;

  void Submit(std::unique_ptr<Job> job) { batcher_.Submit(queue_, std::move(job)); }

  // The rest is for the device's thread.

  // Starts a request: erases what has expired, and gives the table. It fails if the session has
  // been deleted, or if it no longer has the name, when one is given, that the request asked for.
  absl::StatusOr<Table*> Open(const std::optional<std::string>& name);
  // Makes the table's state visible to Describe. Call it before answering a write.
  void Publish();
  void CountLaunch(JobContext& context, int64_t requests, int64_t elements);
  void Rename(const std::string& name);
  void DropTable() { table_.reset(); }

 private:
  Batcher& batcher_;
  const TableSpec spec_;
  const std::shared_ptr<Batcher::Queue> queue_ = std::make_shared<Batcher::Queue>();
  std::unique_ptr<Table> table_;
  SharedCounters counters_;
  mutable std::mutex mutex_;
  std::string name_;      // Changed on the device's thread, under mutex_.
  TableStats published_;  // Guarded by mutex_.
};

}  // namespace hashery
