// When a session whose durability is snapshot is saved, and what is said when it cannot be.
#include <numeric>

#include "engine/session/saver.h"
#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;

class SavingTest : public RestartingHost {
 protected:
  void CreateUnlogged(const std::string& name) {
    Create(name, {.key = {DType::kInt64}, .durability = Durability::kSnapshot});
  }

  SessionInfo Info(const std::string& name) { return host().runtime().Describe(name).value(); }

  static void WaitUntil(const std::function<bool()>& condition) {
    while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  void FailSnapshots() {
    disk().SetHook([](const FakeFileSystem::Call& call) {
      const bool is_snapshot = call.verb == "reserve" && call.path.ends_with("draft.snapshot");
      return is_snapshot ? ResourceExhausted("the disk is full") : absl::OkStatus();
    });
  }
};

TEST(SaverTest, SavesStartAnIntervalApartUnlessTheyWouldTakeOverATenthOfTheTime) {
  EXPECT_EQ(Saver::Delay(seconds(60), seconds(0)), seconds(60));
  EXPECT_EQ(Saver::Delay(seconds(60), seconds(6)), seconds(54));
  EXPECT_EQ(Saver::Delay(seconds(60), seconds(20)), seconds(180));
  EXPECT_EQ(RuntimeOptions().save_interval, seconds(60));
}

TEST_P(SavingTest, EachRunOfWritesIsSavedByItselfAndAnIdleSessionIsNot) {
  Start({.save_interval = std::chrono::milliseconds(1)});
  CreateUnlogged("t");
  CreateUnlogged("idle");
  for (int64_t key = 1; key <= 3; ++key) {
    ASSERT_OK(Send(Verb::kInsert, "t", {key}).get());
    WaitUntil([&] { return Info("t").counters.snapshots == key; });
  }
  EXPECT_EQ(Info("idle").counters.snapshots, 0);
  CutPowerAndStart();
  EXPECT_EQ(SizeOf("t"), 3);
}

TEST_P(SavingTest, APowerCutAtAnyCallOfAPublishLeavesOneOfTheTwoModels) {
  Start();
  CreateUnlogged("model");
  CreateUnlogged("next");
  ASSERT_OK(Send(Verb::kInsert, "model", {1}).get());
  ASSERT_OK(host().Snapshot("model"));
  ASSERT_OK(Send(Verb::kInsert, "next", {1, 2}).get());
  std::mutex mutex;
  std::vector<std::unique_ptr<FakeFileSystem>> cuts;
  disk().SetHook([&](const FakeFileSystem::Call& /*call*/) {
    const std::lock_guard lock(mutex);
    cuts.push_back(disk().AfterPowerCut(cuts.size()));
    return absl::OkStatus();
  });
  ASSERT_OK(host().Rename("next", "model"));
  disk().SetHook(nullptr);
  CutPowerAndStart();
  EXPECT_EQ(SizeOf("model"), 2);
  ASSERT_GT(cuts.size(), 5);
  for (std::unique_ptr<FakeFileSystem>& cut : cuts) {
    StartOn(std::move(cut));
    EXPECT_EQ(SizeOf("model"), host().runtime().Describe("next").ok() ? 1 : 2);
  }
}

TEST_P(SavingTest, ASessionThatCannotBeSavedReplacesNoOther) {
  Start();
  Create("model");
  CreateUnlogged("next");
  ASSERT_OK(Send(Verb::kInsert, "next", {1}).get());
  FailSnapshots();
  EXPECT_THAT(host().Rename("next", "model"),
              FailsWith(absl::StatusCode::kResourceExhausted, "the disk is full"));
  EXPECT_EQ(SizeOf("model"), 0);
  disk().SetHook(nullptr);
}

TEST_P(SavingTest, AFailedSaveIsAProblemUntilALaterOneSucceeds) {
  Start({.save_interval = std::chrono::milliseconds(1)});
  CreateUnlogged("t");
  FailSnapshots();
  ASSERT_OK(Send(Verb::kInsert, "t", {1}).get());
  WaitUntil([&] { return !Info("t").problem.empty(); });
  EXPECT_THAT(Info("t").problem, HasSubstr("cannot be saved"));
  EXPECT_FALSE(Info("t").out_of_service);
  disk().SetHook(nullptr);
  WaitUntil([&] { return Info("t").problem.empty(); });
  CutPowerAndStart();
  EXPECT_EQ(SizeOf("t"), 1);
}

TEST_P(SavingTest, SessionsThatTogetherOutgrowTheDiskAreReportedBeforeAnySave) {
  Start({.save_interval = std::chrono::hours(1)});
  std::vector<int64_t> keys(1000);
  std::iota(keys.begin(), keys.end(), 0);
  for (const char* name : {"a", "b"}) {
    CreateUnlogged(name);
    ASSERT_OK(Send(Verb::kInsert, name, keys).get());
  }
  // Each needs 12 bytes a key.
  disk().SetState({.free_bytes = 20000});
  const auto problems = [&] { return Info("a").problem + Info("b").problem; };
  WaitUntil([&] { return !problems().empty(); });
  EXPECT_THAT(problems(), HasSubstr("its next snapshot needs"));
  EXPECT_NE(Info("a").problem.empty(), Info("b").problem.empty());
  disk().SetState({.free_bytes = 30000});
  WaitUntil([&] { return problems().empty(); });
}

TEST_P(SavingTest, ADirectoryInMemoryIsLoggedAndDescribed) {
  disk().SetState({.is_memory = true});
  std::vector<absl::string_view> events;
  Start({.log = [&](const LogEvent& event) { events.push_back(event.event); }});
  Create("t");
  Create("cache", {.key = {DType::kInt64}, .durability = Durability::kNone});
  EXPECT_THAT(Info("t").warning, HasSubstr("not on a disk"));
  EXPECT_EQ(Info("cache").warning, "");
  Stop();
  EXPECT_THAT(events, testing::ElementsAre("not_on_disk"));
}

HASHERY_RUN_ON(SavingTest, "cpu");

}  // namespace
}  // namespace hashery
