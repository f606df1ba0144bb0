#pragma once

#include <functional>
#include <utility>

#include "engine/runtime/batcher.h"

namespace hashery {

// Work that needs the device's thread and merges with nothing. `action` answers the caller if it
// succeeds, and `fail` does if not.
class ActionJob final : public Job {
 public:
  ActionJob(std::function<absl::Status()> action, std::function<void(const absl::Status&)> fail,
            int64_t bytes = 0)
      : action_(std::move(action)), fail_(std::move(fail)), bytes_(bytes) {}

  int64_t bytes() const override { return bytes_; }
  void Run(std::span<const std::unique_ptr<Job>> /*batch*/) override {
    if (const absl::Status status = action_(); !status.ok()) fail_(status);
  }
  void Refuse(const absl::Status& reason) override { fail_(reason); }

 private:
  const std::function<absl::Status()> action_;
  const std::function<void(const absl::Status&)> fail_;
  const int64_t bytes_;
};

}  // namespace hashery
