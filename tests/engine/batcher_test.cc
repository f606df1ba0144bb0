#include "engine/runtime/batcher.h"

#include <gmock/gmock.h>

#include <future>
#include <string>

namespace hashery {
namespace {

using testing::ElementsAre;
using Log = std::vector<std::string>;

// Jobs with the same letter merge. Each batch logs its letters.
class LetterJob final : public Job {
 public:
  LetterJob(char letter, int64_t bytes, Log& batches, Log& refusals)
      : letter_(letter), bytes_(bytes), batches_(batches), refusals_(refusals) {}

  int64_t bytes() const override { return bytes_; }
  bool CanJoin(const Job& first) const override {
    return static_cast<const LetterJob&>(first).letter_ == letter_;
  }
  void Run(std::span<const std::unique_ptr<Job>> batch) override {
    batches_.emplace_back(batch.size(), letter_);
  }
  void Refuse(const absl::Status& reason) override {
    refusals_.push_back(letter_ + (" " + absl::StatusCodeToString(reason.code())));
  }

 private:
  char letter_;
  int64_t bytes_;
  Log& batches_;
  Log& refusals_;
};

class WaitingJob final : public Job {
 public:
  explicit WaitingJob(std::future<void> release) : release_(std::move(release)) {}
  void Run(std::span<const std::unique_ptr<Job>> /*batch*/) override { release_.wait(); }
  void Refuse(const absl::Status& reason) override { ADD_FAILURE() << reason; }

 private:
  std::future<void> release_;
};

// The worker is busy until Drain, so what it then finds in the queues is certain.
class BatcherTest : public testing::Test {
 protected:
  BatcherTest() {
    batcher_.Submit(std::make_shared<Batcher::Queue>(),
                    std::make_unique<WaitingJob>(release_.get_future()));
  }

  void Submit(int queue, const std::string& letters, int64_t bytes = 1) {
    for (const char letter : letters) {
      batcher_.Submit(queues_.at(queue),
                      std::make_unique<LetterJob>(letter, bytes, batches_, refusals_));
    }
  }

  const Log& Drain() {
    release_.set_value();
    batcher_.Stop();
    return batches_;
  }

  const Log& refusals() const { return refusals_; }

 private:
  Log batches_;
  Log refusals_;
  std::promise<void> release_;
  std::array<std::shared_ptr<Batcher::Queue>, 2> queues_ = {std::make_shared<Batcher::Queue>(),
                                                            std::make_shared<Batcher::Queue>()};
  Batcher batcher_{{.max_queued_jobs = 8, .max_queued_bytes = 1000, .turn_bytes = 100}};
};

TEST_F(BatcherTest, MergesOnlyNeighboursAndKeepsTheirOrder) {
  Submit(0, "aaabaa");
  EXPECT_THAT(Drain(), ElementsAre("aaa", "b", "aa"));
}

TEST_F(BatcherTest, QueuesTakeTurnsOfEqualBytes) {
  Submit(0, "aaaa", 50);
  Submit(1, "bb", 100);
  EXPECT_THAT(Drain(), ElementsAre("aa", "b", "aa", "b"));
}

TEST_F(BatcherTest, SmallJobsPassALargeOneOfAnotherQueue) {
  Submit(0, "L", 250);
  Submit(1, "abcd");
  EXPECT_THAT(Drain(), ElementsAre("a", "b", "L", "c", "d"));
}

TEST_F(BatcherTest, AFullQueueRefusesAtOnceAndOthersGoOn) {
  Submit(0, "aaaaaaaax");
  Submit(1, "by", 5000);
  EXPECT_THAT(refusals(), ElementsAre("x RESOURCE_EXHAUSTED", "y RESOURCE_EXHAUSTED"));
  EXPECT_THAT(Drain(), ElementsAre("aaaaaaaa", "b"));
}

TEST_F(BatcherTest, AStoppedBatcherRefuses) {
  Drain();
  Submit(0, "a");
  EXPECT_THAT(refusals(), ElementsAre("a UNAVAILABLE"));
}

}  // namespace
}  // namespace hashery
