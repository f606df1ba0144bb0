#include "engine/storage/request_window.h"

#include <deque>
#include <random>

#include "tests/status_matchers.h"

namespace hashery {
namespace {

KeptResult ResultOf(size_t bytes) { return std::make_shared<std::string>(bytes, 'x'); }

TEST(RequestWindowTest, ABusySessionGivesUpItsOwnResultsAndAQuietOneKeepsItsOwn) {
  WindowBudget budget(100000);
  RequestWindow quiet(budget, {});
  RequestWindow busy(budget, {});
  quiet.Add({1, 1}, ResultOf(1000));
  for (uint64_t client = 1; client <= 50; ++client) busy.Add({client, 1}, ResultOf(10000));
  EXPECT_LE(budget.used(), 100000);
  EXPECT_NE(quiet.Find({1, 1}).value(), nullptr);
  EXPECT_NE(busy.Find({50, 1}).value(), nullptr);
  EXPECT_THAT(busy.Find({1, 1}), FailsWith(absl::StatusCode::kFailedPrecondition, "has left"));
}

TEST(RequestWindowTest, AllWindowsStayInTheBudgetButForOneHugeResultAndGiveItAllBack) {
  constexpr int64_t kLimit = 50000;
  WindowBudget budget(kLimit);
  std::deque<RequestWindow> windows;
  for (int i = 0; i < 20; ++i) windows.emplace_back(budget, WindowLimits());
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (uint64_t sequence = 1; sequence < 5000; ++sequence) {
    const int64_t bytes = int64_t{1} << random() % 18;
    RequestWindow& window = windows[random() % windows.size()];
    const RequestId id{1 + random() % 500, sequence};
    window.Add(id, ResultOf(bytes));
    ASSERT_NE(window.Find(id).value(), nullptr);
    ASSERT_LE(budget.used(), std::max(kLimit, bytes + kLimit));
    ASSERT_TRUE(bytes > kLimit / 2 || budget.used() <= kLimit);
  }
  windows.clear();
  EXPECT_EQ(budget.used(), 0);
}

TEST(RequestWindowTest, AReleasedClientsIdsAreRefusedAndOtherClientsKeepTheirs) {
  WindowBudget budget(100000);
  RequestWindow window(budget, {});
  for (const uint64_t client : {2, 4, 6}) {
    for (const uint64_t sequence : {1, 2}) window.Add({client, sequence}, ResultOf(5000));
  }
  const std::vector<RequestId> floors = window.Release(std::vector<uint64_t>{1, 2, 3, 6, 7});
  ASSERT_EQ(floors.size(), 2);
  EXPECT_EQ(floors.back().oldest_pending, 3);
  EXPECT_LT(budget.used(), 15000);
  EXPECT_NE(window.Find({4, 1}).value(), nullptr);
  for (const uint64_t client : {2, 6}) {
    EXPECT_THAT(window.Find({client, 2}),
                FailsWith(absl::StatusCode::kFailedPrecondition, "has left"));
    EXPECT_EQ(window.Find({client, 3}).value(), nullptr);
  }
}

}  // namespace
}  // namespace hashery
