// A feed and a replica, joined with no transport between them.
#include <mutex>
#include <random>
#include <thread>

#include "engine/device/cpu/cpu_device.h"
#include "engine/replication/feed.h"
#include "engine/replication/replica.h"
#include "tests/engine/support/restarting_host.h"
#include "tests/engine/support/script.h"

namespace hashery::replication {
namespace {

// Follows for as long as it lives.
class DirectLink {
 public:
  DirectLink(Host& primary, Host& follower, int64_t backlog_bytes)
      : replica_(follower.runtime()),
        feed_(primary.runtime(), {.copies = replica_.Survey()}, backlog_bytes),
        thread_([this] {
          const auto take = [this](uint64_t id, const Step& step) {
            return std::visit([&](const auto& each) { return Take(id, each); }, step);
          };
          EXPECT_EQ(feed_.Run(take), Unlinked());
        }) {}
  DirectLink(const DirectLink&) = delete;
  DirectLink& operator=(const DirectLink&) = delete;
  ~DirectLink() { feed_.Close(Unlinked()); }

  void MakeStandby() { feed_.SetChosen(true); }
  bool CatchesUp() { return feed_.AwaitCaughtUp(Clock::now() + std::chrono::minutes(1)); }

 private:
  static absl::Status Unlinked() { return absl::CancelledError("unlinked"); }

  absl::Status Take(uint64_t id, const auto& step) { return replica_.Take(id, step); }

  absl::Status Take(uint64_t id, const Frames& step) {
    const auto payloads = std::make_shared<std::vector<std::string>>(step.records.size());
    std::vector<Bytes> frames;
    for (const Record& record : step.records) {
      std::string& payload = (*payloads)[frames.size()];
      for (const Bytes part : record.Parts()) AppendBytes(payload, part);
      frames.push_back(BytesIn(payload));
    }
    return replica_.Take(id, frames, payloads);
  }

  absl::Status Take(uint64_t /*no_session*/, const Mark& mark) {
    feed_.Acknowledge({mark.number, mark.makes_standby, replica_.AwaitStored()});
    return replica_.problem();
  }

  Replica replica_;
  Feed feed_;
  std::jthread thread_;
};

// The fixture's own host is the follower. Every other needs a device of its own, since two that
// shared one would use its lanes at the same time.
class ReplicationTest : public RestartingHost {
 protected:
  static constexpr int64_t kAmpleBacklog = int64_t{1} << 30;

  // Copies then have many pages, and logs are cut now and then.
  static RuntimeOptions Small() {
    return {.snapshot_slack_bytes = 4000, .snapshot_page_bytes = 200};
  }

  static Host& AsFollower(Host& host) {
    JobContext& context = host.runtime().context();
    context.role.Set({.is_follower = true, .has_been_whole = true});
    context.standby.Close(absl::UnavailableError("it follows"));
    return host;
  }

  void RunWithBreaks(const Script& script, uint32_t seed) {
    std::mt19937 random(seed);
    FakeFileSystem primary_disk;
    CpuDevice primary_device({.threads = 1});
    ASSERT_OK_AND_ASSIGN(const auto primary, Host::Start(primary_device, primary_disk, Small()));
    AsFollower(StartOn(std::make_unique<FakeFileSystem>(), Small()));
    std::optional<DirectLink> link;
    for (size_t step = 0; step < script.size(); ++step) {
      SCOPED_TRACE(script.step(step).what);
      const bool is_last = step + 1 == script.size();
      if (!link && (random() % 4 == 0 || is_last)) {
        link.emplace(*primary, host(), random() % 2 == 0 ? kAmpleBacklog : 20000);
      }
      ASSERT_EQ(script.Run(*primary, step), script.step(step).answer);
      if (link && (random() % 3 == 0 || is_last)) {
        ASSERT_TRUE(link->CatchesUp());
        ASSERT_EQ(host().DumpAll(), script.after(step + 1));
      }
      if (random() % 6 != 0) continue;
      link.reset();
      if (random() % 2 == 0) AsFollower(CutPowerAndStart(Small()));
    }
  }
};

HASHERY_RUN_ON(ReplicationTest, "cpu", "simulated_gpu", "cuda");

TEST_P(ReplicationTest, AFollowerHasThePrimarysRowsThroughBrokenLinksAndPowerCuts) {
  uint32_t seed = 0;
  for (const Durability durability :
       {Durability::kSync, Durability::kSnapshot, Durability::kNone}) {
    SCOPED_TRACE(Name(durability));
    ++seed;
    ASSERT_NO_FATAL_FAILURE(RunWithBreaks(Script::OfEverything(device(), seed, durability), seed));
    ASSERT_NO_FATAL_FAILURE(
        RunWithBreaks(Script::OfChangingColumns(device(), seed, durability), seed));
  }
}

TEST_P(ReplicationTest, AnAcknowledgedChangeSurvivesAPowerCutOfTheStandby) {
  FakeFileSystem primary_disk;
  CpuDevice primary_device({.threads = 1});
  ASSERT_OK_AND_ASSIGN(const auto primary, Host::Start(primary_device, primary_disk));
  primary->runtime().context().role.Set({.is_alone = false});
  // An acknowledgement that did not wait for a flush would then be ahead of it.
  disk().SetHook([](const FakeFileSystem::Call& call) {
    if (call.changes_disk()) std::this_thread::sleep_for(std::chrono::microseconds(500));
    return absl::OkStatus();
  });
  DirectLink link(*primary, AsFollower(Start()), kAmpleBacklog);
  link.MakeStandby();

  const SessionSpec spec =
      SessionSpec::Of(TableSpec{.key = {DType::kInt64}, .durability = Durability::kReplicated});
  const std::vector<int64_t> keys = {1, 2, 3};
  const auto write = [&](Verb verb, const std::string& name) {
    return primary->Send(TableRequest{.verb = verb, .name = name, .keys = TensorView::Of(keys)})
        .get();
  };
  const std::vector<std::function<Answer()>> changes = {
      [&] { return primary->Create({"a", spec}); },
      [&] { return write(Verb::kInsert, "a"); },
      [&] { return primary->Create({"b", spec}); },
      [&] { return primary->Rename("a", "b"); },
      [&] { return primary->Restore("c", primary->Backup("b").value()); },
      [&] { return write(Verb::kErase, "b"); },
      [&] { return primary->Delete("c"); }};
  for (uint32_t step = 0; step < changes.size(); ++step) {
    ASSERT_OK(changes[step]());
    const std::unique_ptr<FakeFileSystem> after_cut = disk().AfterPowerCut(step);
    CpuDevice promoted_device({.threads = 1});
    ASSERT_OK_AND_ASSIGN(const auto promoted, Host::Start(promoted_device, *after_cut));
    EXPECT_EQ(promoted->DumpAll(), primary->DumpAll()) << "after change " << step;
  }
}

}  // namespace
}  // namespace hashery::replication
