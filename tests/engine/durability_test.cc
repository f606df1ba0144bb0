#include <latch>
#include <thread>

#include "absl/strings/match.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/storage/check.h"
#include "engine/storage/log_writer.h"
#include "tests/engine/support/restarting_host.h"
#include "tests/engine/support/script.h"

namespace hashery {
namespace {

using absl::StatusCode;
using DiskCall = FakeFileSystem::Call;
using Ids = std::vector<int64_t>;

bool IsReady(const std::future<Answer>& answer) {
  return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// Keeps the calls that match waiting until Open.
class Gate {
 public:
  Gate(FakeFileSystem& disk, const std::string& verb) {
    disk.SetHook([verb, reached = reached_, opened = open_.get_future().share(),
                  once = std::make_shared<std::once_flag>()](const DiskCall& call) {
      if (call.verb != verb) return absl::OkStatus();
      std::call_once(*once, [&] { reached->set_value(); });
      opened.wait();
      return absl::OkStatus();
    });
  }

  void WaitUntilReached() { reached_->get_future().wait(); }
  void Open() { open_.set_value(); }

 private:
  std::promise<void> open_;
  const std::shared_ptr<std::promise<void>> reached_ = std::make_shared<std::promise<void>>();
};

using DurabilityTest = RestartingHost;

TEST_P(DurabilityTest, ARestartAfterEveryStepChangesNoAnswerAndTheCpuReadsTheSameFiles) {
  CpuDevice cpu({.threads = 1});
  for (const Durability durability : {Durability::kSync, Durability::kSnapshot}) {
    const Script script = Script::OfEverything(cpu, 11, durability);
    Start();
    for (size_t step = 0; step < script.size(); ++step) {
      ASSERT_EQ(script.Run(host(), step), script.step(step).answer) << script.step(step).what;
      ASSERT_EQ((durability == Durability::kSync ? CutPowerAndStart() : Start()).DumpAll(),
                script.after(step + 1))
          << script.step(step).what;
      ASSERT_EQ(Host::Start(cpu, *disk().AfterKill()).value()->DumpAll(), script.after(step + 1));
    }
    for (const char* left : {"g", "h"}) ASSERT_OK(host().Delete(left));
  }
}

TEST_P(DurabilityTest, ASnapshotWithWritesBetweenItsPagesComesBackAsOneMoment) {
  constexpr size_t kStepsBefore = 10;
  for (uint32_t seed = 0; seed < 8; ++seed) {
    const Durability durability = seed % 2 == 0 ? Durability::kSync : Durability::kSnapshot;
    Stop();
    const Script script = Script::OfOneTable(device(), seed, durability, seed % 4 < 2);
    Start({.snapshot_page_bytes = 1});
    for (size_t step = 0; step < kStepsBefore; ++step) ASSERT_OK(script.Run(host(), step));

    std::vector<std::future<Answer>> answers;
    const auto made = [&] { return kStepsBefore + answers.size(); };
    std::mutex mutex;
    disk().SetHook([&](const DiskCall& call) {
      if (call.verb != "write" || !absl::EndsWith(call.path, "draft.snapshot"))
        return absl::OkStatus();
      const std::lock_guard lock(mutex);
      if (made() < script.size()) answers.push_back(script.step(made()).send(host()));
      return absl::OkStatus();
    });
    ASSERT_OK(host().Snapshot("t"));
    disk().SetHook(nullptr);
    for (std::future<Answer>& answer : answers) ASSERT_OK(answer.get());
    ASSERT_GT(answers.size(), 2);

    const Sessions found = CutPowerAndStart().DumpAll();
    size_t moment = made();
    while (durability == Durability::kSnapshot && moment > kStepsBefore &&
           found != script.after(moment)) {
      --moment;
    }
    ASSERT_EQ(found, script.after(moment)) << "with seed " << seed;
    for (size_t step = moment; step < script.size(); ++step) {
      ASSERT_EQ(script.Run(host(), step), script.step(step).answer) << "with seed " << seed;
    }
    ASSERT_OK(host().Delete("t"));
  }
}

TEST_P(DurabilityTest, LargeWritesAndPagesComeBackWhole) {
  const TableSpec spec{{DType::kInt32, {3}}, {{"value", {DType::kFloat32, {5}}}}};
  RandomCalls random(spec, 1, 30000, 1 << 16);
  Start({.snapshot_page_bytes = 1 << 17});
  Create("t", spec);
  for (int round = 0; round < 2; ++round) {
    for (int writes = 0; writes < 9 || SizeOf("t") < 15000; ++writes) {
      const Call call = random.Next(writes % 3 == 1 ? Verb::kErase : Verb::kInsert);
      ASSERT_OK(host().Send(RequestFor("t", spec, call)).get());
    }
    const Sessions before = host().DumpAll();
    if (round == 1) {
      ASSERT_OK(host().Snapshot("t"));
    }
    ASSERT_TRUE(CutPowerAndStart({.snapshot_page_bytes = 1 << 17}).DumpAll() == before);
  }
}

TEST_P(DurabilityTest, NobodySeesASyncWriteBeforeItIsOnDiskAndWaitingWritesShareAFlush) {
  Start();
  Create("t", {.key = {DType::kInt64}, .max_rows = 21});
  Create("other", {.key = {DType::kInt64}, .durability = Durability::kNone});
  Gate flush(disk(), "sync");
  std::vector<std::future<Answer>> answers;
  answers.push_back(Send(Verb::kInsert, "t", {100}));
  flush.WaitUntilReached();
  for (int64_t key = 0; key < 20; ++key) answers.push_back(Send(Verb::kInsert, "t", {key}));
  answers.push_back(Send(Verb::kFind, "t", {100}));
  answers.push_back(Send(Verb::kInsert, "t", {200}));
  WaitForRequests("t", 23);

  EXPECT_EQ(Send(Verb::kInsert, "other", {1}).get().status(), absl::OkStatus());
  EXPECT_EQ(std::ranges::count_if(answers, IsReady), 0);
  EXPECT_EQ(SizeOf("t"), 0);
  flush.Open();
  EXPECT_THAT(answers.back().get(), FailsWith(StatusCode::kResourceExhausted, "is full"));
  EXPECT_EQ(SizeOf("t"), 21);
  EXPECT_LT(host().runtime().Describe("t")->counters.log_syncs, 20);
}

TEST_P(DurabilityTest, AnAsyncLogIsFlushedByItself) {
  Start({.flush_interval = std::chrono::milliseconds(1)});
  Create("t", {.key = {DType::kInt64}, .durability = Durability::kAsync});
  Gate flush(disk(), "sync");
  ASSERT_OK(Send(Verb::kInsert, "t", {1}).get());
  flush.WaitUntilReached();
  flush.Open();
  while (host().runtime().Describe("t")->counters.log_syncs == 0) std::this_thread::yield();
  CutPowerAndStart();
  EXPECT_EQ(SizeOf("t"), 1);
}

TEST_P(DurabilityTest, ExpiryIsLoggedSoItsRowsAreReusedAlikeAfterARestart) {
  Start();
  Create("t", {.key = {DType::kInt64}, .ttl_seconds = 0.002});
  ASSERT_OK(Send(Verb::kInsert, "t", {5, 6, 7}).get());
  while (SizeOf("t") > 0) std::this_thread::yield();
  const std::unique_ptr<FakeFileSystem> cut = disk().AfterPowerCut(1);
  EXPECT_EQ(CheckDataDirectory(Host::kPath, *cut)->front().size, 0);
  const Answer reused = Send(Verb::kInsert, "t", {8, 9}).get();
  Stop();
  ASSERT_OK_AND_ASSIGN(const auto restarted, Host::Start(device(), *cut));
  EXPECT_EQ(restarted->runtime().Describe("t")->expired, 3);
  EXPECT_EQ(restarted->Send({Verb::kInsert, "t", TensorView::Of(Ids{8, 9})}).get(), reused);
}

TEST_P(DurabilityTest, ARepeatInTheSameBatchAppliesOnceAndALateOneIsRefused) {
  const RuntimeOptions options{.request_window = {.result_bytes = 1000, .clients = 2}};
  Start(options);
  Create("t");
  std::promise<void> release = host().Hold("t");
  std::future<Answer> first = Send(Verb::kInsert, "t", {1, 2}, {7, 1});
  std::future<Answer> repeat = Send(Verb::kInsert, "t", {1, 2}, {7, 1});
  release.set_value();
  EXPECT_EQ(first.get(), repeat.get());
  EXPECT_THAT(Send(Verb::kErase, "t", {1, 2}, {7, 1}).get(),
              FailsWith(StatusCode::kInvalidArgument, "another kind or length"));

  for (uint64_t sequence = 1; sequence < 9; ++sequence) {
    ASSERT_OK(Send(Verb::kErase, "t", {1}, {8, sequence}).get());
  }
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(Send(Verb::kInsert, "t", {1, 2}, {7, 1}).get(),
                FailsWith(StatusCode::kFailedPrecondition, "has left the window"));
    if (round == 1) {
      ASSERT_OK(host().Snapshot("t"));
    }
    CutPowerAndStart(options);
  }
  EXPECT_EQ(SizeOf("t"), 1);
}

TEST_P(DurabilityTest, ASessionThatKeepsNothingStillKeepsItsDefinition) {
  Start();
  Create("t", {.key = {DType::kInt64}, .durability = Durability::kNone});
  ASSERT_OK(Send(Verb::kInsert, "t", {1}).get());
  ASSERT_OK(host().Send({"t"}, verbs::SetIndex{.index = IndexKind::kSlab}).get());
  ASSERT_OK(host().Restore("copy", host().Backup("t").value()));
  EXPECT_EQ(SizeOf("copy"), 1);
  CutPowerAndStart();
  for (const char* name : {"t", "copy"}) {
    EXPECT_EQ(SizeOf(name), 0);
    EXPECT_EQ(host().runtime().Describe(name)->table.index, IndexKind::kSlab);
  }
}

HASHERY_RUN_ON(DurabilityTest, "cpu", "simulated_gpu", "cuda");

TEST(WorkerPoolTest, AThreadThatPollsLeavesNoTaskWaitingBehindOneThatBlocks) {
  constexpr int kTasks = 3;
  WorkerPool pool(kTasks, /*may_poll=*/true);
  for (int round = 0; round < 20; ++round) {
    const auto all_begun = std::make_shared<std::latch>(kTasks + 1);
    for (int task = 0; task < kTasks; ++task) {
      ASSERT_TRUE(pool.Post([&pool, all_begun] {
        pool.ExpectTaskWithin(std::chrono::hours(1));
        all_begun->arrive_and_wait();
      }));
    }
    all_begun->arrive_and_wait();
    // Lets the threads go idle.
    std::this_thread::sleep_for(std::chrono::milliseconds(round % 2));
  }
}

TEST(LogWriterTest, AHeldWriterReadsBorrowedBytesOnlyAfterItsRelease) {
  for (const absl::Status& outcome : {absl::OkStatus(), absl::InternalError("no copy")}) {
    FakeFileSystem disk;
    WorkerPool pool(1);
    const auto writer = std::make_shared<LogWriter>(
        pool, AppendableFile{disk.Open("/log", OpenMode::kCreateEmpty).value(), {FileKind::kLog}},
        LogWriter::Options());
    // The writer's loop is posted before the hold, and runs during it.
    std::promise<void> held;
    pool.Post([&held] { held.get_future().wait(); });
    writer->Append(Record(FrameType::kChange));
    writer->Hold();
    const auto bytes = std::make_shared<std::string>(16, '?');
    Record page(FrameType::kChange);
    page.BorrowAll();
    page.AddBytes(BytesIn(*bytes), bytes);
    writer->Append(std::move(page));
    std::promise<void> has_run;
    pool.Post([&has_run] { has_run.set_value(); });
    held.set_value();
    has_run.get_future().wait();

    std::ranges::fill(*bytes, '!');
    writer->Release(outcome);
    EXPECT_EQ(writer->Close(), outcome);
    EXPECT_EQ(absl::StrContains(disk.Contents().at("/log"), *bytes), outcome.ok());
    pool.Stop();
  }
}

}  // namespace
}  // namespace hashery
