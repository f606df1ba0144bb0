#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "engine/core/names.h"
#include "engine/core/session_info.h"
#include "engine/runtime/batcher.h"
#include "engine/runtime/job_context.h"
#include "engine/table/table.h"

namespace hashery {

inline absl::Status SessionNotFound(absl::string_view name) {
  return absl::NotFoundError(absl::StrCat("there is no session named ", Quoted(name)));
}

// A named table and its queue. Only the device's thread touches the table; any thread may read the
// rest.
class Session {
 public:
  Session(std::string name, std::unique_ptr<Table> table)
      : name_(std::move(name)), spec_(table->spec()), table_(std::move(table)) {
    Publish();
  }

  const std::string& name() const { return name_; }
  const TableSpec& spec() const { return spec_; }
  const std::shared_ptr<Batcher::Queue>& queue() const { return queue_; }
  SharedCounters& counters() { return counters_; }

  // Fails for the jobs that were queued behind the session's deletion.
  absl::StatusOr<Table*> table() const {
    if (table_ == nullptr) return SessionNotFound(name_);
    return table_.get();
  }
  void DropTable() { table_.reset(); }

  // Makes the table's state visible to Describe. Call it before answering a write.
  void Publish() {
    const std::lock_guard lock(mutex_);
    published_ = {table_->size(), table_->capacity(), table_->bytes()};
  }

  SessionInfo Describe() const {
    const std::lock_guard lock(mutex_);
    return {.name = name_,
            .table = spec_,
            .size = published_.size,
            .capacity = published_.capacity,
            .memory_bytes = published_.bytes,
            .counters = counters_.Read()};
  }

 private:
  struct State {
    int64_t size;
    int64_t capacity;
    int64_t bytes;
  };

  const std::string name_;
  const TableSpec spec_;
  const std::shared_ptr<Batcher::Queue> queue_ = std::make_shared<Batcher::Queue>();
  std::unique_ptr<Table> table_;
  SharedCounters counters_;
  mutable std::mutex mutex_;
  State published_{};  // Guarded by mutex_.
};

}  // namespace hashery
