#pragma once

#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/batching/batcher.h"

namespace hashery {

// Work that needs the device and merges with nothing. `action` answers the caller if it succeeds,
// and `fail` does if not.
class ActionJob : public Job {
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

// Runs `work` in a turn on the device and waits for it, for background threads that do long work in
// short turns. With a queue it runs after that queue's jobs, and a full queue does not refuse it.
// Without one, it must touch no session. It runs on the calling thread if nothing is ahead of it,
// so that no request waits for another thread to wake and take the turn.
inline absl::Status CallOnDevice(Batcher& batcher, absl::FunctionRef<absl::Status()> work,
                                 const std::shared_ptr<Batcher::Queue>& queue = nullptr,
                                 const JobCost& cost = {.is_open_ended = true}) {
  struct AwaitedJob final : ActionJob {
    using ActionJob::ActionJob;
    bool is_refused_when_full() const override { return false; }
  };
  const auto done = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> outcome = done->get_future();
  const auto answer = [done](const absl::Status& status) { done->set_value(status); };
  const auto action = [answer, work] {
    answer(work());
    return absl::OkStatus();
  };
  batcher.Submit(queue ? queue : std::make_shared<Batcher::Queue>(),
                 std::make_unique<AwaitedJob>(action, answer, cost),
                 {.lends = Caller::Lends::kThreadForAnyWork});
  return outcome.get();
}

}  // namespace hashery
