#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/device/guest.h"

namespace hashery {

// The work on some memory that guests' turns (engine/device/guest.h) have left running on their
// streams. A later read must come after the write, and a later write after the reads too.
class RunningWork {
 public:
  // Calls `follow` on each fence that a turn must come after.
  void ForEachBefore(bool writes, absl::FunctionRef<void(Fence&)> follow) const {
    if (write_) follow(*write_);
    if (!writes) return;
    for (const auto& read : reads_) follow(*read);
  }

  // Ends such a turn. The fence is null if all its work is done, and so all that it came after.
  void EndTurn(bool writes, const std::shared_ptr<Fence>& fence) {
    if (writes) reads_.clear();
    if (writes || fence == nullptr) write_ = fence;
    if (writes || fence == nullptr) return;
    // A stream's last read stands for its others.
    std::erase_if(reads_, [&](const auto& read) {
      return read->stream_id() == fence->stream_id() || read->is_passed();
    });
    reads_.push_back(fence);
  }

 private:
  std::shared_ptr<Fence> write_;
  std::vector<std::shared_ptr<Fence>> reads_;
};

}  // namespace hashery
