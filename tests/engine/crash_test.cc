// Cuts the power before each call to the file system, and fails each call, in turn.
#include <atomic>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "engine/device/cpu/cpu_device.h"
#include "tests/engine/support/script.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using Disk = std::unique_ptr<FakeFileSystem>;
using DiskCall = FakeFileSystem::Call;

// Snapshots then start by themselves every few writes, and have many pages.
RuntimeOptions Eager() { return {.snapshot_slack_bytes = 0, .snapshot_page_bytes = 200}; }

// A disk that holds the data directory of a released format.
Disk GoldenDisk(const std::string& format) {
  const std::filesystem::path golden = std::filesystem::path(HASHERY_GOLDEN_DIR) / format / "data";
  auto disk = std::make_unique<FakeFileSystem>();
  std::vector<std::string> folders = {"/", "/var", Host::kPath};
  for (const std::string& folder : folders) EXPECT_TRUE(disk->MakeDirectory(folder).ok());
  for (const auto& entry : std::filesystem::recursive_directory_iterator(golden)) {
    const std::string path = Host::kPath / entry.path().lexically_relative(golden);
    if (entry.is_directory()) {
      EXPECT_TRUE(disk->MakeDirectory(folders.emplace_back(path)).ok());
      continue;
    }
    std::ostringstream bytes;
    bytes << std::ifstream(entry.path(), std::ios::binary).rdbuf();
    EXPECT_TRUE(disk->Open(path, OpenMode::kCreateEmpty).ok());
    disk->Overwrite(path, bytes.str());
  }
  for (const std::string& folder : folders) EXPECT_TRUE(disk->SyncDirectory(folder).ok());
  return disk;
}

// What a crash left, and how many steps had been acknowledged by then.
struct Crash {
  Disk disk;
  size_t acknowledged;
  std::string when;
};

class CrashTest : public testing::Test {
 protected:
  // Runs `work`, and gives what `crash` would leave before each call that changes the disk.
  std::vector<Crash> CrashesDuring(FakeFileSystem& disk, const std::function<Disk(uint32_t)>& crash,
                                   const std::function<void()>& work) {
    std::mutex mutex;
    std::vector<Crash> crashes;
    disk.SetHook([&](const DiskCall& call) {
      if (!call.changes_disk()) return absl::OkStatus();
      // So that no step is acknowledged while the disk is copied.
      const std::scoped_lock lock(mutex, progress_mutex_);
      crashes.push_back({crash(++seed_), acknowledged_, call.verb + " " + call.path});
      return absl::OkStatus();
    });
    work();
    disk.SetHook(nullptr);
    return crashes;
  }

  std::vector<Crash> PowerCutsDuring(FakeFileSystem& disk, const std::function<void()>& work) {
    return CrashesDuring(disk, [&](uint32_t seed) { return disk.AfterPowerCut(seed); }, work);
  }

  void RunAll(const Script& script, FakeFileSystem& disk) {
    ASSERT_OK_AND_ASSIGN(const auto host, Host::Start(device_, disk, Eager()));
    for (size_t step = 0; step < script.size(); ++step) {
      ASSERT_EQ(script.Run(*host, step), script.step(step).answer) << script.step(step).what;
      const std::lock_guard lock(progress_mutex_);
      acknowledged_ = step + 1;
    }
  }

  // Checks that step `next` has happened wholly or not at all, and makes sure that it has.
  static void Settle(const Script& script, Host& host, size_t next) {
    const Sessions found = host.DumpAll();
    if (next == script.size()) {
      ASSERT_EQ(found, script.after(next));
      return;
    }
    const Script::Step& step = script.step(next);
    if (found != script.after(next)) {
      ASSERT_EQ(found, script.after(next + 1)) << "in " << step.what;
      if (!step.can_repeat) return;
    }
    ASSERT_EQ(UntilAvailable([&] { return script.Run(host, next); }), step.answer) << step.what;
    ASSERT_EQ(host.DumpAll(), script.after(next + 1)) << "after the retry of " << step.what;
  }

  // Later steps show whether the order of free rows and of eviction came back too.
  void CheckRecovery(const Script& script, const Crash& crash) {
    SCOPED_TRACE("after a crash before " + crash.when);
    ASSERT_OK_AND_ASSIGN(const auto host, Host::Start(device_, *crash.disk));
    ASSERT_NO_FATAL_FAILURE(Settle(script, *host, crash.acknowledged));
    for (size_t step = crash.acknowledged + 1;
         step < std::min(crash.acknowledged + 3, script.size()); ++step) {
      ASSERT_EQ(script.Run(*host, step), script.step(step).answer) << script.step(step).what;
    }
  }

  // Fails the call with this number, counting from 0. The result says which that was, if any.
  static std::shared_future<std::string> FailCall(FakeFileSystem& disk, int number) {
    const auto failed = std::make_shared<std::promise<std::string>>();
    disk.SetHook([=, calls = std::make_shared<std::atomic<int>>()](const DiskCall& call) {
      if ((*calls)++ != number) return absl::OkStatus();
      failed->set_value(call.verb + " " + call.path);
      return number % 2 == 0 ? absl::UnavailableError("injected") : ResourceExhausted("injected");
    });
    return failed->get_future();
  }

  static bool IsReady(const std::shared_future<std::string>& failed) {
    return failed.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  Device& device() { return device_; }
  uint32_t NextSeed() { return ++seed_; }

 private:
  CpuDevice device_{{.threads = 1}};
  std::atomic<uint32_t> seed_ = 0;
  std::mutex progress_mutex_;
  size_t acknowledged_ = 0;
};

TEST_F(CrashTest, APowerCutAtAnyCallLosesNoSyncWriteAndSplitsNoRequest) {
  const Script script = Script::OfEverything(device(), 1, Durability::kSync);
  FakeFileSystem disk;
  const std::vector<Crash> crashes = PowerCutsDuring(disk, [&] { RunAll(script, disk); });
  EXPECT_GT(crashes.size(), 4 * script.size());
  for (const Crash& crash : crashes) ASSERT_NO_FATAL_FAILURE(CheckRecovery(script, crash));
}

TEST_F(CrashTest, AKillAtAnyCallLosesNoAsyncWrite) {
  const Script script = Script::OfEverything(device(), 2, Durability::kAsync);
  FakeFileSystem disk;
  const std::vector<Crash> crashes = CrashesDuring(
      disk, [&](uint32_t /*seed*/) { return disk.AfterKill(); }, [&] { RunAll(script, disk); });
  for (const Crash& crash : crashes) ASSERT_NO_FATAL_FAILURE(CheckRecovery(script, crash));
}

TEST_F(CrashTest, APowerCutLeavesAnAsyncSessionAsOfSomeEarlierMoment) {
  const Script script = Script::OfOneTable(device(), 3, Durability::kAsync, true);
  FakeFileSystem disk;
  int losses = 0;
  for (const Crash& crash : PowerCutsDuring(disk, [&] { RunAll(script, disk); })) {
    const Sessions found = Host::Start(device(), *crash.disk).value()->DumpAll();
    size_t steps = std::min(crash.acknowledged + 1, script.size());
    while (steps > 0 && found != script.after(steps)) --steps;
    ASSERT_EQ(found, script.after(steps)) << crash.when;
    ASSERT_TRUE(steps > 0 || crash.acknowledged == 0) << "the definition is lost at " << crash.when;
    losses += steps < crash.acknowledged ? 1 : 0;
  }
  EXPECT_GT(losses, 0) << "the fake must be able to lose a write";
}

TEST_F(CrashTest, WhatRecoveryShowsSurvivesAPowerCutDuringOrAfterIt) {
  const Script script = Script::OfEverything(device(), 4, Durability::kSync);
  FakeFileSystem disk;
  const std::vector<Crash> kills = CrashesDuring(
      disk, [&](uint32_t /*seed*/) { return disk.AfterKill(); }, [&] { RunAll(script, disk); });
  for (size_t i = 0; i < kills.size(); ++i) {
    const Crash& kill = kills[i];
    std::unique_ptr<Host> host;
    std::vector<Crash> cuts =
        PowerCutsDuring(*kill.disk, [&] { host = Host::Start(device(), *kill.disk).value(); });
    const Sessions shown = host->DumpAll();
    const Disk later = kill.disk->AfterPowerCut(NextSeed());
    host.reset();
    ASSERT_EQ(Host::Start(device(), *later).value()->DumpAll(), shown) << kill.when;
    Crash& cut = cuts[i % cuts.size()];
    cut.acknowledged = kill.acknowledged;
    ASSERT_NO_FATAL_FAILURE(CheckRecovery(script, cut)) << "after a kill before " << kill.when;
  }
}

TEST_F(CrashTest, AfterAnyOneCallFailsARetrySettlesTheOutcomeForGood) {
  const Script script = Script::OfEverything(device(), 5, Durability::kSync);
  int refused = 0;
  for (int number = 0;; ++number) {
    FakeFileSystem disk;
    const std::shared_future<std::string> failed = FailCall(disk, number);
    absl::StatusOr<std::unique_ptr<Host>> host = Host::Start(device(), disk, Eager());
    if (!host.ok()) host = Host::Start(device(), disk, Eager());
    ASSERT_OK(host);
    // Two more steps are made after the failure, to build on what it left.
    size_t made = 0;
    for (int since = 0; made < script.size() && since < 3;
         ++made, since += IsReady(failed) ? 1 : 0) {
      const Answer answer = script.Run(**host, made);
      if (answer == script.step(made).answer) continue;
      ASSERT_TRUE(IsReady(failed)) << answer.status();
      ASSERT_FALSE(answer.ok()) << "a wrong answer after " << failed.get();
      ASSERT_NO_FATAL_FAILURE(Settle(script, **host, made)) << "after " << failed.get();
      ++refused;
    }
    const Disk cut = disk.AfterPowerCut(NextSeed());
    host->reset();
    if (!IsReady(failed)) break;
    ASSERT_EQ(Host::Start(device(), *cut).value()->DumpAll(), script.after(made)) << failed.get();
  }
  EXPECT_GT(refused, 3 * script.size());
}

TEST_F(CrashTest, ACallThatFailsDuringRecoveryCostsNothing) {
  const Script script = Script::OfEverything(device(), 6, Durability::kAsync);
  constexpr size_t kSteps = 21;
  FakeFileSystem first;
  Disk killed;
  {
    ASSERT_OK_AND_ASSIGN(const auto host, Host::Start(device(), first));
    for (size_t step = 0; step < kSteps; ++step) ASSERT_OK(script.Run(*host, step));
    killed = first.AfterKill();
  }
  for (int number = 0;; ++number) {
    const Disk disk = killed->AfterKill();
    const std::shared_future<std::string> failed = FailCall(*disk, number);
    if (const auto host = Host::Start(device(), *disk); host.ok()) {
      for (const auto& [name, rows] : script.after(kSteps)) {
        ASSERT_EQ((*host)->Dump(name).value_or(rows), rows);
      }
    }
    if (!IsReady(failed)) break;
    const Disk later = disk->AfterKill();
    ASSERT_EQ(Host::Start(device(), *later).value()->DumpAll(), script.after(kSteps))
        << failed.get();
    const Disk cut = later->AfterPowerCut(NextSeed());
    ASSERT_EQ(Host::Start(device(), *cut).value()->DumpAll(), script.after(kSteps)) << failed.get();
  }
}

TEST_F(CrashTest, APowerCutAtAnyCallOfTheUpgradeFromFormat1LosesNothing) {
  const Disk disk = GoldenDisk("format-1");
  const auto ids_in = [](Host& host) {
    std::set<uint64_t> ids = {host.runtime().Totals().id};
    for (const SessionHealth& session : host.runtime().Health()) ids.insert(session.info.id);
    return ids;
  };
  std::unique_ptr<Host> host;
  const std::vector<Crash> starting =
      PowerCutsDuring(*disk, [&] { host = Host::Start(device(), *disk).value(); });
  const Sessions whole = host->DumpAll();
  const std::set<uint64_t> ids = ids_in(*host);
  ASSERT_EQ(host->runtime().Describe("Cache")->size, 1);
  ASSERT_EQ(ids.size(), 6);
  // These give a folder, a log and a snapshot their first bytes of format 2.
  const std::vector<Crash> serving = PowerCutsDuring(*disk, [&] {
    ASSERT_OK(host->Rename("trained", "renamed"));
    ASSERT_OK(host->Rename("renamed", "trained"));
    ASSERT_OK(host->Send({Verb::kErase, "Cache", TensorView::Of(std::vector<int64_t>{999})}).get());
    ASSERT_OK(host->Snapshot("Cache"));
  });
  host.reset();

  const auto reopen = [&](const Crash& crash) {
    host = Host::Start(device(), *crash.disk).value();
    if (host->runtime().Describe("renamed").ok()) {
      ASSERT_OK(host->Rename("renamed", "trained"));
    }
    ASSERT_EQ(host->DumpAll(), whole) << crash.when;
  };
  for (const Crash& crash : starting) ASSERT_NO_FATAL_FAILURE(reopen(crash));
  for (const Crash& crash : serving) {
    ASSERT_NO_FATAL_FAILURE(reopen(crash));
    ASSERT_EQ(ids_in(*host), ids) << crash.when;
  }
  host.reset();
}

}  // namespace
}  // namespace hashery
