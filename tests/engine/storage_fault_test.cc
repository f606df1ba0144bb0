// Full disks, too little memory, and damaged files.
#include <atomic>
#include <numeric>

#include "absl/strings/match.h"
#include "engine/device/open_device.h"
#include "engine/storage/change.h"
#include "engine/storage/check.h"
#include "engine/storage/definition.h"
#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using DiskCall = FakeFileSystem::Call;
using Ids = std::vector<int64_t>;

using StorageFaultTest = RestartingHost;

TEST_P(StorageFaultTest, AFullDiskRefusesAWriteBeforeItApplies) {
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

TEST_P(StorageFaultTest, ASessionThatDoesNotFitIsReportedAndItsFilesAreUntouched) {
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

TEST_P(StorageFaultTest, AFileWithRightChecksumsAndImpossibleRowsIsRefused) {
  Start();
  const auto file = [](const std::vector<Effect>& effects) {
    std::string bytes = FileHeader{FileKind::kSnapshot, 1, 1}.Encode();
    FrameWriter frames(FrameWriter::AppendingTo(bytes));
    Record change(FrameType::kChange);
    for (const Effect& each : effects) AddEffect(change, each);
    const Record definition = EncodeDefinition(SessionSpec::Of(TableSpec{{DType::kInt64}}));
    for (const Record& record : {definition, change, Record(FrameType::kEnd)}) {
      frames.Add(record).IgnoreError();
    }
    frames.Flush().IgnoreError();
    return bytes;
  };
  const auto restore = [&](const std::vector<Effect>& effects) {
    return host().Restore("t", file(effects));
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

  Stop();
  disk().Overwrite(CheckDataDirectory(Host::kPath, disk())->front().path + "/1.snapshot",
                   file({effect::Take{3}}));
  EXPECT_THAT(Start().Dump("t"), damaged("the key of another row"));
}

TEST_P(StorageFaultTest, WhatFilledTheMemoryFitsAgainWhateverItsIndexAndItsPast) {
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

TEST_P(StorageFaultTest, ALogThatFillsTheDiskIsCutAndErrorsNameItsPresentFolder) {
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
              FailsWith(StatusCode::kResourceExhausted,
                        absl::StrCat(".", host().runtime().Describe("t")->id, "/1.log")));
  while (host().runtime().Describe("t")->disk_bytes > 1000) std::this_thread::yield();
  EXPECT_EQ(Send(Verb::kInsert, "t", {1}).get().status(), absl::OkStatus());
}

HASHERY_RUN_ON(StorageFaultTest, "cpu", "simulated_gpu", "cuda");

using DamageTest = RestartingHost;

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

TEST_P(DamageTest, TheZerosThatPadALogAreNeitherTornNorDamage) {
  Start();
  Create("t");
  ASSERT_OK(Send(Verb::kInsert, "t", {1}).get());
  const std::unique_ptr<FakeFileSystem> open = disk().AfterKill();
  // A snapshot ends the log, and then trims it.
  std::unique_ptr<FakeFileSystem> ended;
  disk().SetHook([&](const DiskCall& call) {
    if (call.verb == "truncate" && absl::EndsWith(call.path, "1.log")) ended = disk().AfterKill();
    return absl::OkStatus();
  });
  ASSERT_OK(host().Snapshot("t"));
  disk().SetHook(nullptr);
  ASSERT_NE(ended, nullptr);

  const auto check = [](FakeFileSystem& files) {
    return CheckDataDirectory(Host::kPath, files).value().front();
  };
  for (FakeFileSystem* files : {open.get(), ended.get()}) {
    const SessionReport report = check(*files);
    EXPECT_EQ(report.status, absl::OkStatus());
    EXPECT_EQ(report.size, 1);
    EXPECT_EQ(report.torn_bytes, 0);
    std::string log = files->Contents().at(report.path + "/1.log");
    ASSERT_THAT(log, testing::EndsWith(std::string(Record::kFrameHeaderBytes, '\0')));
    log.back() = 1;
    files->Overwrite(report.path + "/1.log", log);
  }
  EXPECT_GT(check(*open).torn_bytes, 0);
  EXPECT_THAT(check(*ended).status, FailsWith(StatusCode::kDataLoss, "after its last frame"));
}

TEST_P(DamageTest, NamesThatDifferOnlyInCaseOrAreAsLongAsAllowedGetFoldersOfTheirOwn) {
  const std::vector<std::string> names = {"A", "a", "a..b", std::string(kMaxNameLength, 'Z')};
  Start();
  for (const std::string& name : names) Create(name);
  EXPECT_EQ(Start().DumpAll().size(), names.size());
  for (const auto& [path, bytes] : disk().Contents()) {
    EXPECT_THAT(
        path, testing::MatchesRegex(
                  "/var/data/(FORMAT|sessions/[a-z2-7]{2,205}(\\.[0-9]+){2}/1\\.(log|snapshot))"));
  }
  EXPECT_THAT(DataDirectory::Open(Host::kPath, disk()).status().ToString(), HasSubstr("in use"));
}

HASHERY_RUN_ON(DamageTest, "cpu");

}  // namespace
}  // namespace hashery
