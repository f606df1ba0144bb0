// Versions, receipts and holds: what a caller is told when the session is not what it saw.
#include <set>

#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

using absl::StatusCode;

class IdentityTest : public RestartingHost {
 protected:
  static TableSpec Kept(Durability durability) {
    return {.key = {DType::kInt64}, .durability = durability};
  }

  SessionInfo Info(const std::string& name) { return host().runtime().Describe(name).value(); }

  // Sends one key, and gives the reply's receipt.
  absl::StatusOr<Receipt> Call(Verb verb, const std::string& name, const Expectation& expect = {}) {
    const std::vector<int64_t> key = {++last_key_};
    const auto receipt = std::make_shared<Receipt>();
    const TableRequest request{.verb = verb,
                               .name = name,
                               .keys = TensorView::Of(key),
                               .caller = {.expect = expect, .receipt = receipt}};
    HASHERY_RETURN_IF_ERROR(host().Send(request).get().status());
    return *receipt;
  }

  Receipt Write(const std::string& name) { return Call(Verb::kInsert, name).value(); }
  absl::Status Recheck(const std::string& name, const Receipt& seen) {
    return Call(Verb::kFind, name, {.receipts = {seen}}).status();
  }

 private:
  int64_t last_key_ = 0;
};

TEST_P(IdentityTest, EachWriteRaisesTheVersionByOneMergedOrNotAndAReadOrARepeatDoesNot) {
  Start();
  Create("t");
  EXPECT_EQ(Info("t").version, 0);
  std::promise<void> release = host().Hold("t");
  std::vector<std::future<Answer>> answers;
  for (uint64_t sequence = 1; sequence <= 5; ++sequence) {
    answers.push_back(Send(Verb::kInsert, "t", {1}, {7, sequence}));
  }
  release.set_value();
  for (std::future<Answer>& answer : answers) ASSERT_OK(answer.get());
  ASSERT_OK(Send(Verb::kInsert, "t", {1}, {7, 5}).get());
  EXPECT_EQ(Call(Verb::kFind, "t")->version.number, 5);
  EXPECT_EQ(Info("t").version, 5);
}

TEST_P(IdentityTest, AReceiptFailsExactlyWhenItsWriteIsGoneAndNoVersionIsUsedTwice) {
  Start({.flush_interval = std::chrono::hours(1)});
  for (const Durability durability :
       {Durability::kSync, Durability::kAsync, Durability::kSnapshot, Durability::kNone}) {
    const std::string name(Name(durability));
    Create(name, Kept(durability));
    const uint64_t id = Info(name).id;
    std::vector<Receipt> kept;
    std::vector<Receipt> lost;
    std::set<int64_t> versions;
    for (int round = 0; round < 6; ++round) {
      for (int write = 0; write < 4; ++write) {
        kept.push_back(Write(name));
        ASSERT_TRUE(versions.insert(kept.back().version.number).second);
        if (write == round && durability != Durability::kNone) {
          ASSERT_OK(host().Snapshot(name));
        }
      }
      CutPowerAndStart({.flush_interval = std::chrono::hours(1)});
      // Each write added one key, and a session comes back as of one moment.
      for (; std::ssize(kept) > SizeOf(name); kept.pop_back()) lost.push_back(kept.back());
      for (const Receipt& seen : kept) ASSERT_OK(Recheck(name, seen));
      for (const Receipt& seen : lost) {
        ASSERT_THAT(Recheck(name, seen), FailsWith(StatusCode::kDataLoss, "has lost writes"));
      }
      EXPECT_EQ(Info(name).id, id);
    }
    EXPECT_EQ(lost.empty(), durability == Durability::kSync) << name;
  }
}

TEST_P(IdentityTest, AWriteWithALostReceiptIsNotApplied) {
  Start();
  Create("t", Kept(Durability::kNone));
  const Receipt seen = Write("t");
  Start();
  EXPECT_THAT(Call(Verb::kInsert, "t", {.receipts = {seen}}),
              FailsWith(StatusCode::kDataLoss, "was not applied"));
  EXPECT_EQ(SizeOf("t"), 0);
}

TEST_P(IdentityTest, ARenameARestoreAndANewSessionAreFollowedAcrossRestarts) {
  Start();
  Create("t");
  const std::string backup = host().Backup("t").value();
  Create("next");
  const uint64_t id = Info("next").id;
  const std::vector<std::function<void()>> replacements = {
      [&] { ASSERT_OK(host().Rename("next", "t")); },
      [&] { ASSERT_OK(host().Restore("t", backup)); },
      [&] {
        ASSERT_OK(host().Delete("t"));
        Start();
        Create("t");
      }};
  std::vector<uint64_t> ids;
  for (const auto& replace : replacements) {
    const Receipt seen = Write("t");
    replace();
    ASSERT_OK(Recheck("t", seen));
    CutPowerAndStart();
    ASSERT_OK(Recheck("t", seen));
    EXPECT_NE(ids.emplace_back(Info("t").id), seen.session_id);
  }
  EXPECT_EQ(ids.front(), id);
}

TEST_P(IdentityTest, AStartOnAnOlderCopyIsNoticedEvenAfterMoreWrites) {
  Start();
  for (const char* name : {"written", "published", "next"}) Create(name);
  Write("written");
  const std::unique_ptr<FakeFileSystem> older = disk().AfterKill();
  ASSERT_OK(host().Rename("next", "published"));
  const Receipt written = Write("written");
  const Receipt published = Write("published");

  StartOn(older->AfterKill());
  for (int more = 0; more < 3; ++more) Write("written");
  EXPECT_THAT(Recheck("written", written), FailsWith(StatusCode::kDataLoss, "has lost writes"));
  EXPECT_THAT(Recheck("published", published), FailsWith(StatusCode::kDataLoss, "older copy"));
}

TEST_P(IdentityTest, AnotherDirectorysSessionIsFollowedOnlyIfItHoldsWhatWasSeen) {
  Start();
  Create("t");
  const Receipt before = Write("t");
  const std::string backup = host().Backup("t").value();
  const Receipt after = Write("t");

  StartOn(std::make_unique<FakeFileSystem>());
  Create("t");
  EXPECT_THAT(Recheck("t", before), FailsWith(StatusCode::kDataLoss, "more than one server"));
  ASSERT_OK(host().Restore("t", backup));
  EXPECT_EQ(Recheck("t", before), absl::OkStatus());
  EXPECT_THAT(Recheck("t", after), FailsWith(StatusCode::kDataLoss, "another data directory"));
}

TEST_P(IdentityTest, TheRowsOfARestoredSessionThatKeepsNothingAreMissedAfterARestart) {
  Start();
  Create("t", Kept(Durability::kNone));
  Write("t");
  ASSERT_OK(host().Restore("copy", host().Backup("t").value()));
  const Receipt seen = Call(Verb::kFind, "copy").value();
  Start();
  EXPECT_THAT(Recheck("copy", seen), FailsWith(StatusCode::kDataLoss, "has lost writes"));
}

TEST_P(IdentityTest, AReloadAfterADiskErrorTellsOfTheWritesThatItTookBack) {
  Start({.flush_interval = std::chrono::hours(1)});
  Create("t", Kept(Durability::kAsync));
  const Receipt kept = Write("t");
  const auto is_log = [](const auto& file) { return file.first.ends_with(".log"); };
  const std::map<std::string, std::string> files = disk().Contents();
  const auto& [path, shorter] = *std::ranges::find_if(files, is_log);
  const Receipt lost = Write("t");
  disk().SetHook([this, path = path, shorter = shorter](const FakeFileSystem::Call& call) {
    // The disk fails until the reload lists the folder, and by then has lost the second write.
    if (call.verb == "reserve") return absl::OkStatus();
    if (call.verb != "list") return absl::UnavailableError("injected");
    disk().Overwrite(path, shorter);
    disk().SetHook(nullptr);
    return absl::OkStatus();
  });
  EXPECT_THAT(Call(Verb::kInsert, "t"), FailsWith(StatusCode::kUnavailable, "injected"));
  while (Info("t").out_of_service) std::this_thread::yield();
  EXPECT_EQ(Recheck("t", kept), absl::OkStatus());
  EXPECT_THAT(Recheck("t", lost), FailsWith(StatusCode::kDataLoss, "has lost writes"));
}

TEST_P(IdentityTest, AHeldSessionOutlivesItsReplacementForReadsAlone) {
  Start();
  Create("t");
  Create("next");
  const Expectation old{.session_id = Info("t").id};
  std::optional<HeldSession> held = host().runtime().Hold("t").value();
  ASSERT_OK(host().Rename("next", "t"));

  EXPECT_EQ(Call(Verb::kFind, "t", old)->session_id, old.session_id);
  EXPECT_NE(Call(Verb::kFind, "t")->session_id, old.session_id);
  EXPECT_THAT(Call(Verb::kInsert, "t", old), FailsWith(StatusCode::kAborted, "replaced"));
  Create("other");
  EXPECT_THAT(Call(Verb::kFind, "other", old), FailsWith(StatusCode::kAborted, "replaced"));
  held.reset();
  EXPECT_THAT(Call(Verb::kFind, "t", old), FailsWith(StatusCode::kAborted, "replaced"));
}

TEST_P(IdentityTest, ARenameCanInsistOnWhatItReplaces) {
  Start();
  Create("t");
  Create("next");
  const auto rename = [&](const std::string& to, uint64_t replaced_id) {
    const RenameRequest request{"next", to, true, replaced_id};
    return Ask<SessionInfo>([&](auto done) { host().runtime().Submit(request, done); },
                            StatusOf<SessionInfo>)
        .get();
  };
  const uint64_t id = Info("t").id;
  EXPECT_THAT(rename("t", 0), FailsWith(StatusCode::kAborted, "not applied"));
  EXPECT_THAT(rename("t", id + 1), FailsWith(StatusCode::kAborted, "not applied"));
  EXPECT_THAT(rename("free", id), FailsWith(StatusCode::kAborted, "not applied"));
  EXPECT_EQ(rename("t", id), absl::OkStatus());
}

HASHERY_RUN_ON(IdentityTest, "cpu", "simulated_gpu", "cuda");

}  // namespace
}  // namespace hashery
