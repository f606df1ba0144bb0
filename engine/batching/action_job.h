#pragma once

#include <functional>
#include <utility>

#include "engine/batching/batcher.h"

namespace hashery {

// Work that needs the device and merges with nothing. `action` answers the caller if it succeeds,
// and `fail` does if not.
class ActionJob final : public Job {
 public:
  ActionJob(std::function<absl::Status()> action, std::function<void(const absl::Status&)> fail,
            const JobCost& cost = {})
      : action_(std::move(action)), fail_(std::move(fail)), cost_(cost) {}

  JobCost cost() const override { return cost_; }
  absl::Status Run(std::span<const std::unique_ptr<Job>> /*batch*/) override { return action_(); }
  void Refuse(const absl::Status& reason) override { fail_(reason); }

 private:
  const std::function<absl::Status()> action_;
  const std::function<void(const absl::Status&)> fail_;
  const JobCost cost_;
};

}  // namespace hashery
