#include "engine/batching/batcher.h"
#include "engine/batching/action_job.h"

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

  // On one lane, so that their order is certain.
  JobCost cost() const override { return {bytes_, /*is_open_ended=*/true}; }
  bool only_reads() const override { return letter_ == 'r'; }
  bool CanJoin(const Job& first) const override {
    const auto* other = dynamic_cast<const LetterJob*>(&first);
    return other != nullptr && other->letter_ == letter_;
  }
  absl::Status Run(std::span<const std::unique_ptr<Job>> batch) override {
    batches_.emplace_back(batch.size(), letter_);
    return letter_ == '!' ? absl::InternalError("") : absl::OkStatus();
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

// Takes several turns, each of which logs a dot.
class LongJob final : public Job {
 public:
  LongJob(int turns, Log& batches, Log& refusals)
      : turns_left_(turns), batches_(batches), refusals_(refusals) {}

  JobCost cost() const override { return {1, /*is_open_ended=*/true}; }
  bool is_unfinished() const override { return has_started_ && turns_left_ > 0; }
  bool only_reads() const override { return true; }
  absl::Status Run(std::span<const std::unique_ptr<Job>> /*batch*/) override {
    batches_.emplace_back(".");
    has_started_ = true;
    --turns_left_;
    return absl::OkStatus();
  }
  void Refuse(const absl::Status& reason) override {
    refusals_.push_back(". " + absl::StatusCodeToString(reason.code()));
  }

 private:
  int turns_left_;
  bool has_started_ = false;
  Log& batches_;
  Log& refusals_;
};

std::unique_ptr<Job> JobThat(const std::function<void()>& does, const JobCost& cost = {}) {
  const auto run = [does] {
    does();
    return absl::OkStatus();
  };
  return std::make_unique<ActionJob>(
      run, [](const absl::Status& why) { ADD_FAILURE() << why; }, cost);
}

// The main lane is busy until Drain, so what it then finds in the queues is certain.
class BatcherTest : public testing::Test {
 protected:
  BatcherTest() {
    batcher_.Submit(held_, JobThat([this] { Hold(); }, {.is_open_ended = true}));
    holding_.get_future().wait();
  }

  Batcher& batcher() { return batcher_; }
  const std::shared_ptr<Batcher::Queue>& held() const { return held_; }

  void Submit(int queue, const std::string& letters, int64_t bytes = 1) {
    for (const char letter : letters) {
      batcher_.Submit(queues_.at(queue),
                      std::make_unique<LetterJob>(letter, bytes, batches_, refusals_));
    }
  }

  void SubmitToSeveral(const std::vector<int>& numbers, char letter) {
    std::vector<std::shared_ptr<Batcher::Queue>> queues;
    queues.reserve(numbers.size());
    for (const int number : numbers) queues.push_back(queues_.at(number));
    batcher_.Submit(queues, std::make_unique<LetterJob>(letter, 1, batches_, refusals_), {});
  }

  void SubmitLongJob(int queue, int turns, const Caller& caller = {}) {
    batcher_.Submit(queues_.at(queue), std::make_unique<LongJob>(turns, batches_, refusals_),
                    caller);
  }

  const Log& Drain() {
    release_.set_value();
    batcher_.Stop();
    return batches_;
  }

  const Log& refusals() const { return refusals_; }

 private:
  void Hold() {
    holding_.set_value();
    released_.wait();
  }

  Log batches_;
  Log refusals_;
  std::promise<void> holding_;
  std::promise<void> release_;
  const std::future<void> released_ = release_.get_future();
  const std::shared_ptr<Batcher::Queue> held_ = std::make_shared<Batcher::Queue>();
  const std::shared_ptr<Batcher::Queue> first_ = std::make_shared<Batcher::Queue>();
  std::array<std::shared_ptr<Batcher::Queue>, 3> queues_ = {
      first_, std::make_shared<Batcher::Queue>(), first_->NewSibling()};
  Batcher batcher_{{.max_queued_jobs = 8, .max_queued_bytes = 1000, .turn_bytes = 100}};
};

TEST_F(BatcherTest, AJobOfSeveralQueuesKeepsItsPlaceInEach) {
  Submit(1, "ab");
  SubmitToSeveral({0, 1}, 'b');
  SubmitToSeveral({1, 0}, 'c');
  Submit(0, "cc");
  EXPECT_THAT(Drain(), ElementsAre("a", "b", "b", "c", "cc"));
}

TEST_F(BatcherTest, AJobOfSeveralQueuesIsRefusedIfAnyIsFull) {
  Submit(1, "aaaaaaaa");
  SubmitToSeveral({0, 1}, 'b');
  Submit(0, "c");
  EXPECT_THAT(Drain(), ElementsAre("aaaaaaaa", "c"));
  EXPECT_THAT(refusals(), ElementsAre("b RESOURCE_EXHAUSTED"));
}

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

TEST_F(BatcherTest, TheJobsOfAFailedBatchRunOneByOneForTheirOwnStatus) {
  Submit(0, "!!a");
  EXPECT_THAT(Drain(), ElementsAre("!!", "!", "!", "a"));
  EXPECT_THAT(refusals(), ElementsAre("! INTERNAL", "! INTERNAL"));
}

TEST_F(BatcherTest, ABriefJobTakesTheExpressLaneButWaitsForItsOwnQueueAndItsSiblings) {
  std::atomic<int> early = 0;
  std::promise<Lane> lane;
  batcher().Submit(held(), JobThat([&] { ++early; }));
  batcher().Submit(held()->NewSibling(), JobThat([&] { ++early; }),
                   {.lends = Caller::Lends::kThreadForAnyWork});
  batcher().Submit(std::make_shared<Batcher::Queue>(),
                   JobThat([&] { lane.set_value(OnLane::current()); }));
  EXPECT_EQ(lane.get_future().get(), Lane::kExpress);
  EXPECT_EQ(early, 0);
  Drain();
  EXPECT_EQ(early, 2);
}

TEST_F(BatcherTest, ALentThreadRunsItsJobOnlyIfALaneIsFreeForIt) {
  std::array<std::thread::id, 2> threads;
  for (const bool is_long : {false, true}) {
    batcher().Submit(
        std::make_shared<Batcher::Queue>(),
        JobThat([&threads, is_long] { threads.at(is_long ? 1 : 0) = std::this_thread::get_id(); },
                {.is_open_ended = is_long}),
        {.lends = Caller::Lends::kThreadForAnyWork});
  }
  Drain();
  const std::thread::id own = std::this_thread::get_id();
  EXPECT_THAT(threads, ElementsAre(own, testing::Ne(own)));
}

TEST_F(BatcherTest, AnUnfinishedJobTakesTurnsWithOtherQueuesAndHoldsBackItsOwnAndItsSiblings) {
  SubmitLongJob(0, 4);
  Submit(0, "a");
  Submit(1, "xy");
  Submit(2, "s");
  EXPECT_THAT(Drain(), ElementsAre(".", "x", ".", "y", ".", ".", "s", "a"));
}

TEST_F(BatcherTest, ReadsPassAnUnfinishedJobUpToTheFirstWrite) {
  SubmitLongJob(0, 3);
  SubmitLongJob(0, 2);
  Submit(0, "rar");
  EXPECT_THAT(Drain(), ElementsAre(".", ".", "r", ".", ".", ".", "a", "r"));
}

TEST_F(BatcherTest, AnUnfinishedJobEndsWithItsCaller) {
  const auto leaves_after_two_turns = [asked = 0](Caller::Wait /*wait*/) mutable {
    return ++asked <= 2 ? absl::OkStatus() : absl::CancelledError("");
  };
  SubmitLongJob(0, 1000, {.check_still_waiting = leaves_after_two_turns});
  Submit(2, "s");
  EXPECT_THAT(Drain(), ElementsAre(".", ".", "s"));
  EXPECT_THAT(refusals(), ElementsAre(". CANCELLED"));
}

TEST_F(BatcherTest, AStoppedBatcherRefuses) {
  Drain();
  Submit(0, "a");
  EXPECT_THAT(refusals(), ElementsAre("a UNAVAILABLE"));
}

}  // namespace
}  // namespace hashery
