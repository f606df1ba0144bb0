// The client's threads, some of which poll for work while others sleep.

#include "client/cpp/calls/workers.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "tests/client/client_fixture.h"

namespace hashery {
namespace {

using internal::Workers;

constexpr std::chrono::hours kLongerThanAnyTest(1);

// Whether a pass gets that many threads at the same time.
bool RunsAtOnce(Workers& workers, int threads) {
  std::atomic<int> begun = 0;
  std::atomic<int> met = 0;
  workers.ForEach(threads, threads, [&](int64_t /*number*/) {
    ++begun;
    if (ComesTrue([&] { return begun == threads; })) ++met;
  });
  return met == threads;
}

TEST(WorkersTest, APassGetsThreadsThatLingerThatSleepAndThatAreNew) {
  Workers workers({.most_threads = 1, .time = kLongerThanAnyTest});
  for (const int threads : {2, 2, 4, 3, 6}) {
    ASSERT_TRUE(RunsAtOnce(workers, threads)) << threads;
    ASSERT_TRUE(ComesTrue([&] { return workers.lingering() == 1; })) << threads;
  }
}

TEST(WorkersTest, AThreadThatLingersTakesALoneTaskAndThenSleeps) {
  Workers workers({.most_threads = 1, .time = kLongerThanAnyTest});
  ASSERT_TRUE(RunsAtOnce(workers, 2));
  ASSERT_TRUE(ComesTrue([&] { return workers.lingering() == 1; }));
  const auto has_run = std::make_shared<std::atomic<bool>>(false);
  workers.Run([has_run] { *has_run = true; });
  EXPECT_TRUE(ComesTrue([&] { return has_run->load(); }));
  EXPECT_EQ(workers.lingering(), 0);
}

TEST(WorkersTest, AThreadThatLingersEndsWithItsWorkers) {
  std::weak_ptr<int> threads_own;
  {
    Workers workers({.most_threads = 1, .time = kLongerThanAnyTest});
    const std::thread::id caller = std::this_thread::get_id();
    std::atomic<bool> is_noted = false;
    workers.ForEach(2, 2, [&](int64_t /*number*/) {
      if (std::this_thread::get_id() != caller) {
        thread_local const auto own = std::make_shared<int>();
        threads_own = own;
        is_noted = true;
      }
      EXPECT_TRUE(ComesTrue([&] { return is_noted.load(); }));
    });
    ASSERT_TRUE(ComesTrue([&] { return workers.lingering() == 1; }));
    EXPECT_FALSE(threads_own.expired());
  }
  EXPECT_TRUE(ComesTrue([&] { return threads_own.expired(); }));
}

TEST(WorkersTest, EachStepRunsOnceThoughPassesComeAsThreadsStopLingering) {
  constexpr int kPasses = 500;
  Workers workers({.most_threads = 2, .time = std::chrono::microseconds(2)});
  std::vector<int> runs(7);
  for (int pass = 0; pass < kPasses; ++pass) {
    workers.ForEach(std::ssize(runs), 4, [&](int64_t number) { ++runs[number]; });
  }
  EXPECT_EQ(runs, std::vector<int>(runs.size(), kPasses));
  EXPECT_TRUE(RunsAtOnce(workers, 4));
}

}  // namespace
}  // namespace hashery
