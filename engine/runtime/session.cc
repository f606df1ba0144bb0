#include "engine/runtime/session.h"

#include <utility>

#include "engine/core/names.h"
#include "engine/runtime/action_job.h"

namespace hashery {

absl::Status SessionNotFound(absl::string_view name) {
  return absl::NotFoundError(absl::StrCat("there is no session named ", Quoted(name)));
}

Session::Session(Batcher& batcher, std::string name, std::unique_ptr<Table> table)
    : batcher_(batcher), spec_(table->spec()), table_(std::move(table)), name_(std::move(name)) {
  Publish();
}

// The last owner may be on any thread, so a job takes the table to the device's. The queue is empty
// by now, and so cannot be full.
Session::~Session() {
  if (table_ == nullptr) return;
  Submit(std::make_unique<ActionJob>(
      [table = std::shared_ptr<Table>(std::move(table_))] { return absl::OkStatus(); },
      [](const absl::Status& /*stopping*/) {}));
}

SessionInfo Session::Describe() const {
  const std::lock_guard lock(mutex_);
  SessionInfo info{.name = name_,
                   .table = spec_,
                   .size = published_.size,
                   .capacity = published_.capacity,
                   .memory_bytes = published_.index_bytes + published_.row_bytes,
                   .counters = counters_.Read(),
                   .end_row = published_.end_row,
                   .evicted = published_.evicted,
                   .expired = published_.expired};
  info.table.index = published_.index;
  return info;
}

absl::StatusOr<Table*> Session::Open(const std::optional<std::string>& name) {
  if (table_ == nullptr || (name && *name != name_)) return SessionNotFound(name.value_or(name_));
  if (spec_.ttl_seconds > 0) {
    HASHERY_RETURN_IF_ERROR(table_->Expire());
    Publish();
  }
  return table_.get();
}

void Session::Publish() {
  const std::lock_guard lock(mutex_);
  published_ = table_->stats();
}

void Session::CountLaunch(JobContext& context, int64_t requests, int64_t elements) {
  context.counters.CountLaunch(requests, elements);
  counters_.CountLaunch(requests, elements);
}

void Session::Rename(const std::string& name) {
  const std::lock_guard lock(mutex_);
  name_ = name;
}

}  // namespace hashery
