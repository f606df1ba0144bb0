#include <atomic>
#include <numeric>
#include <thread>

#include "absl/strings/match.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/open_device.h"
#include "engine/storage/change.h"
#include "engine/storage/check.h"
#include "engine/storage/definition.h"
#include "tests/engine/calls.h"
#include "tests/engine/devices.h"
#include "tests/engine/script.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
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

class DurabilityTest : public OnEveryDevice {
 protected:
  void TearDown() override {
    host_.reset();
    OnEveryDevice::TearDown();
  }

  Host& Start(const RuntimeOptions& options = {}) {
    host_.reset();
    host_ = Host::Start(device(), *disk_, options).value();
    return *host_;
  }

  Host& CutPowerAndStart(const RuntimeOptions& options = {}) {
    std::unique_ptr<FakeFileSystem> cut = disk_->AfterPowerCut(++seed_);
    host_.reset();
    disk_ = std::move(cut);
    return Start(options);
  }

  void Stop() { host_.reset(); }
  FakeFileSystem& disk() { return *disk_; }
  Host& host() { return *host_; }

  void Create(const std::string& name, TableSpec spec = {{DType::kInt64}}) {
    ASSERT_OK(host().Create({name, SessionSpec::Of(spec)}));
  }

  std::future<Answer> Send(Verb verb, const std::string& name, Ids keys, const RequestId& id = {}) {
    return host().Send(TableRequest{.verb = verb,
                                    .name = name,
                                    .keys = TensorView::Of(keys_.emplace_back(std::move(keys))),
                                    .id = id});
  }

  int64_t SizeOf(const std::string& name) { return host().runtime().Describe(name)->size; }

  // Returns when the device has run that many of the session's requests.
  void WaitForRequests(const std::string& name, int64_t count) {
    while (host().runtime().Describe(name)->counters.requests < count) std::this_thread::yield();
  }

 private:
  std::unique_ptr<FakeFileSystem> disk_ = std::make_unique<FakeFileSystem>();
  std::deque<Ids> keys_;
  std::unique_ptr<Host> host_;
  uint32_t seed_ = 0;
};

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
    ASSERT_OK(host().Delete("g"));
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

TEST_P(DurabilityTest, AFullDiskRefusesAWriteBeforeItApplies) {
  Start();
  Create("u");
  ASSERT_OK(Send(Verb::kInsert, "u", {1, 2}).get());
  std::atomic<bool> is_full = true;
  disk().SetHook([&](const DiskCall& call) {
    return is_full && call.verb == "reserve" ? ResourceExhausted("the disk is full")
                                             : absl::OkStatus();
  });
  Start();
  const Answer before = host().Dump("u");
  for (const Verb verb : {Verb::kInsert, Verb::kErase}) {
    EXPECT_THAT(Send(verb, "u", {2, 3}, {1, 1}).get(),
                FailsWith(StatusCode::kResourceExhausted, "full"));
  }
  EXPECT_EQ(host().Dump("u"), before);
  is_full = false;
  ASSERT_OK(Send(Verb::kInsert, "u", {2, 3}, {1, 1}).get());
  CutPowerAndStart();
  EXPECT_EQ(SizeOf("u"), 3);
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
  std::promise<void> release;
  host().runtime().Submit(UpkeepRequest{UpkeepRequest::Verb::kMeasure, "t"},
                          [released = release.get_future().share()](auto) { released.wait(); });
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
  ASSERT_OK(
      host()
          .Send({.verb = UpkeepRequest::Verb::kSetIndex, .name = "t", .index = IndexKind::kSlab})
          .get());
  ASSERT_OK(host().Restore("copy", host().Backup("t").value()));
  EXPECT_EQ(SizeOf("copy"), 1);
  CutPowerAndStart();
  for (const char* name : {"t", "copy"}) {
    EXPECT_EQ(SizeOf(name), 0);
    EXPECT_EQ(host().runtime().Describe(name)->table.index, IndexKind::kSlab);
  }
}

TEST_P(DurabilityTest, ASessionThatDoesNotFitIsReportedAndItsFilesAreUntouched) {
  Start();
  Create("t", {.key = {DType::kInt64}, .max_rows = 9, .when_full = WhenFull::kEvict});
  ASSERT_OK(Send(Verb::kInsert, "t", {1, 2, 3}).get());
  ASSERT_OK(Send(Verb::kErase, "t", {2}).get());
  const Answer rows = host().Dump("t");
  Stop();
  const auto files = disk().Contents();
  int refusals = 0;
  for (int allowed = 0;; ++allowed, ++refusals) {
    device().budget().InjectFaults([left = allowed]() mutable { return left-- <= 0; });
    const bool fits = Start().runtime().Describe("t")->problem.empty();
    if (!fits) {
      EXPECT_THAT(host().Dump("t"), FailsWith(StatusCode::kResourceExhausted, "out of service"));
    }
    Stop();
    ASSERT_EQ(disk().Contents(), files);
    if (fits) break;
  }
  device().budget().InjectFaults(nullptr);
  EXPECT_GT(refusals, 3);
  EXPECT_EQ(Start().Dump("t"), rows);
}

TEST_P(DurabilityTest, ABackupWithRightChecksumsAndImpossibleRowsIsRefused) {
  Start();
  const auto restore = [&](const std::vector<Effect>& effects) {
    std::string bytes = FileHeader{FileKind::kSnapshot, 1, 1}.Encode();
    FrameWriter frames([&](int64_t /*offset*/, Bytes piece) {
      AppendBytes(bytes, piece);
      return absl::OkStatus();
    });
    Record change(FrameType::kChange);
    for (const Effect& each : effects) AddEffect(change, each);
    const Record definition = EncodeDefinition(SessionSpec::Of(TableSpec{{DType::kInt64}}));
    for (const Record& record : {definition, change, Record(FrameType::kEnd)}) {
      frames.Add(record).IgnoreError();
    }
    frames.Flush().IgnoreError();
    return host().Restore("t", bytes);
  };
  const auto damaged = [](const char* cause) { return FailsWith(StatusCode::kDataLoss, cause); };
  const std::string keys = BytesOf(Ids{4, 5});
  const std::string row_one = BytesOf<uint32_t>({1});
  const effect::Write write{ArrayBit(kKeyArray), 2, 0, {}, BytesIn(keys)};
  const effect::Release release{BytesIn(row_one)};
  EXPECT_THAT(restore({effect::Take{1}, write}), damaged("writes row 1 of 1"));
  EXPECT_THAT(restore({effect::Take{2}, release, release}), damaged("not live"));
  EXPECT_THAT(restore({effect::Take{2}, effect::Truncate{1}}), damaged("with live ones"));
  EXPECT_THAT(restore({effect::Take{3}, release}), damaged("the key of another row"));
  EXPECT_EQ(disk().Contents().size(), 1);
  EXPECT_EQ(restore({effect::Take{2}, write}).status(), absl::OkStatus());
}

TEST_P(DurabilityTest, WhatFilledTheMemoryFitsAgainWhateverItsIndexAndItsPast) {
  const auto small = OpenDevice(device().name(), int64_t{3} << 20).value().device;
  for (const IndexKind index : kIndexes) {
    FakeFileSystem files;
    auto host = Host::Start(*small, files).value();
    const auto fill = [&](const std::string& name, const TableSpec& spec) {
      ASSERT_OK(host->Create({name, SessionSpec::Of(spec)}));
      Ids keys(spec.columns.empty() ? 1000 : 10);
      for (bool fits = true; fits;) {
        std::iota(keys.begin(), keys.end(), keys.back() + 1);
        fits = host->Send({Verb::kInsert, name, TensorView::Of(keys)}).get().ok();
      }
    };
    fill("once_large", {{DType::kInt64}, {{"wide", {DType::kFloat32, {2048}}, NormalDefault{}}}});
    ASSERT_OK(host->Clear("once_large"));
    ASSERT_OK(host->Send({Verb::kInsert, "once_large", TensorView::Of(Ids{3, 4})}).get());
    const Answer few_rows = host->Dump("once_large");
    fill("full", {.key = {DType::kInt64}, .index = index});
    const int64_t size = host->runtime().Describe("full")->size;

    host.reset();
    host = Host::Start(*small, files).value();
    EXPECT_EQ(host->runtime().Describe("full")->size, size) << Name(index);
    ASSERT_OK(host->Delete("full"));
    EXPECT_TRUE(host->Dump("once_large") == few_rows) << Name(index);
  }
}

TEST_P(DurabilityTest, ALogThatFillsTheDiskIsCutAndErrorsNameItsPresentFolder) {
  Start();
  Create("t");
  Ids keys(40000);
  std::iota(keys.begin(), keys.end(), 0);
  for (int round = 0; round < 4; ++round) {
    ASSERT_OK(Send(Verb::kInsert, "t", keys).get());
    ASSERT_OK(host().Clear("t"));
  }
  disk().SetHook([](const DiskCall& call) {
    const bool grows = call.verb == "reserve" && absl::EndsWith(call.path, "/1.log");
    return grows && call.spare > 0 ? ResourceExhausted(call.path, " is full") : absl::OkStatus();
  });
  keys.resize(2000000);
  EXPECT_THAT(Send(Verb::kInsert, "t", keys).get(),
              FailsWith(StatusCode::kResourceExhausted, "/sessions/oq.2/1.log"));
  while (host().runtime().Describe("t")->disk_bytes > 1000) std::this_thread::yield();
  EXPECT_EQ(Send(Verb::kInsert, "t", {1}).get().status(), absl::OkStatus());
}

HASHERY_RUN_ON(DurabilityTest, "cpu", "cuda");

using DamageTest = DurabilityTest;

TEST_P(DamageTest, AnyChangedOrMissingByteNamesItsFileAndCostsOnlyItsSession) {
  Start();
  Create("t");
  Create("sound");
  ASSERT_OK(Send(Verb::kInsert, "t", {1, 2, 3}, {1, 1}).get());
  ASSERT_OK(host().Snapshot("t"));
  ASSERT_OK(Send(Verb::kErase, "t", {2}).get());
  ASSERT_OK(Send(Verb::kInsert, "t", {4}).get());
  Stop();
  const std::string folder = CheckDataDirectory(Host::kPath, disk())->back().path;
  int files = 0;
  for (const auto& [path, sound] : disk().Contents()) {
    if (!absl::StartsWith(path, folder)) continue;
    ++files;
    for (size_t at = 0; at < 2 * sound.size(); ++at) {
      std::string bytes = at % 2 == 0 ? sound : sound.substr(0, at / 2);
      if (at % 2 == 0) bytes[at / 2] ^= static_cast<char>(1 << at / 2 % 8);
      disk().Overwrite(path, bytes);
      const auto reports = CheckDataDirectory(Host::kPath, disk()).value();
      ASSERT_OK(reports.front().status);
      ASSERT_THAT(reports.back().status,
                  FailsWith(StatusCode::kDataLoss, path + "\" is damaged at offset"))
          << "at " << at / 2;
      if (at % 41 != 0) continue;
      const auto before = disk().Contents();
      EXPECT_THAT(Start().Dump("t"), FailsWith(StatusCode::kDataLoss, path));
      EXPECT_EQ(host().Dump("sound").status(), absl::OkStatus());
      Stop();
      ASSERT_EQ(disk().Contents(), before);
    }
    disk().Overwrite(path, sound);
  }
  EXPECT_EQ(files, 2);
  ASSERT_OK(disk().Remove(folder + "/2.log"));
  EXPECT_THAT(Start().Dump("t"), FailsWith(StatusCode::kDataLoss, "2.log"));
  ASSERT_OK(host().Delete("t"));
}

TEST_P(DamageTest, NamesThatDifferOnlyInCaseOrAreAsLongAsAllowedGetFoldersOfTheirOwn) {
  const std::vector<std::string> names = {"A", "a", "a..b", std::string(kMaxNameLength, 'Z')};
  Start();
  for (const std::string& name : names) Create(name);
  EXPECT_EQ(Start().DumpAll().size(), names.size());
  for (const auto& [path, bytes] : disk().Contents()) {
    EXPECT_THAT(path,
                testing::MatchesRegex(
                    "/var/data/(FORMAT|sessions/[a-z2-7]{2,205}\\.[0-9]+/1\\.(log|snapshot))"));
  }
  EXPECT_THAT(DataDirectory::Open(Host::kPath, disk()).status().ToString(), HasSubstr("in use"));
}

HASHERY_RUN_ON(DamageTest, "cpu");

}  // namespace
}  // namespace hashery
