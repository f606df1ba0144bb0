#include "engine/batching/device_call.h"

#include <future>

namespace hashery {
namespace {

class AwaitedJob final : public Job {
 public:
  AwaitedJob(absl::FunctionRef<absl::Status()> work, std::promise<absl::Status> done,
             const JobCost& cost)
      : work_(work), done_(std::move(done)), cost_(cost) {}

  JobCost cost() const override { return cost_; }
  bool is_refused_when_full() const override { return false; }
  absl::Status Run(std::span<const std::unique_ptr<Job>> /*batch*/) override {
    done_.set_value(work_());
    return absl::OkStatus();
  }
  void Refuse(const absl::Status& reason) override { done_.set_value(reason); }

 private:
  const absl::FunctionRef<absl::Status()> work_;
  std::promise<absl::Status> done_;
  const JobCost cost_;
};

}  // namespace

absl::Status CallOnDevice(Batcher& batcher, absl::FunctionRef<absl::Status()> work,
                          const std::shared_ptr<Batcher::Queue>& queue, const JobCost& cost) {
  std::promise<absl::Status> done;
  std::future<absl::Status> outcome = done.get_future();
  batcher.Submit(queue ? queue : std::make_shared<Batcher::Queue>(),
                 std::make_unique<AwaitedJob>(work, std::move(done), cost));
  return outcome.get();
}

}  // namespace hashery
