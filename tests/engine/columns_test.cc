// Adding and dropping a table's columns. The script of crash_test.cc has both too.
#include <mutex>

#include "absl/strings/match.h"
#include "engine/storage/check.h"
#include "engine/storage/definition.h"
#include "tests/engine/support/id_calls.h"
#include "tests/engine/support/restarting_host.h"
#include "tests/engine/support/script.h"

namespace hashery {
namespace {

class ColumnsTest : public RestartingHost {
 protected:
  using Code = absl::StatusCode;
  static constexpr int64_t kMiB = int64_t{1} << 20;

  static TableSpec Counts() { return {{DType::kInt64}, {{"n", {DType::kInt64}}}}; }
  static ColumnSpec Wide(const std::string& name) { return {name, {DType::kUint8, {1 << 14}}}; }

  Answer Add(const ColumnSpec& column, const RequestId& id = {}, const std::string& name = "t") {
    return host().Send({name, id}, verbs::AddColumn{.column = column}).get();
  }
  Answer Drop(const std::string& column, const RequestId& id = {}, const std::string& name = "t") {
    return host().Send({name, id}, verbs::DropColumn{.column = column}).get();
  }
  // Each key's value in "n" is the key.
  void Fill(const Ids& keys, const std::string& name = "t") {
    const TensorView list = TensorView::Of(keys);
    ASSERT_OK(host().Send({name}, verbs::Insert{list, {{"n", list}}}).get());
  }
  Answer Lookup(const Ids& keys, const std::string& name = "t") {
    return host().Send({name}, verbs::Find{TensorView::Of(keys)}).get();
  }
  int64_t MemoryBytes() { return host().runtime().Describe("t")->memory_bytes; }

  // Calls `work` while the device has only so many bytes free.
  void WithFreeMemory(int64_t bytes, const std::function<void()>& work) {
    MemoryBudget& budget = device().budget();
    // A GPU's limit follows its free memory, and so rises with a charge that allocates nothing.
    int64_t taken = 0;
    while (const int64_t more =
               std::max<int64_t>(budget.UpdateLimit() - budget.used() - bytes, 0)) {
      ASSERT_OK(budget.Charge(more));
      taken += more;
    }
    work();
    budget.Refund(taken);
  }

  // A backup of an empty session, with one change.
  static std::string BackupWith(const SessionSpec& spec, const std::vector<Effect>& effects) {
    std::string bytes = FileHeader{FileKind::kSnapshot, 1, 1}.Encode();
    FrameWriter frames(FrameWriter::AppendingTo(bytes));
    Record change(FrameType::kChange);
    for (const Effect& each : effects) AddEffect(change, each);
    for (const Record& record : {EncodeDefinition(spec), change, Record(FrameType::kEnd)}) {
      EXPECT_EQ(frames.Add(record), absl::OkStatus());
    }
    EXPECT_EQ(frames.Flush(), absl::OkStatus());
    return bytes;
  }
};

TEST_P(ColumnsTest, OldRowsHoldWhatATableThatAlwaysHadTheColumnWould) {
  const Tensor seven{{DType::kInt16}, BytesOf<int16_t>({7})};
  const std::vector<ColumnSpec> added = {{"zero", {DType::kInt8, {3}}},
                                         {"seven", {DType::kInt16}, seven},
                                         {"even", {DType::kFloat16}, UniformDefault{.seed = 3}},
                                         {"bell", {DType::kFloat32, {2}}, NormalDefault()}};
  TableSpec from_the_start = Counts();
  from_the_start.columns.insert(from_the_start.columns.end(), added.begin(), added.end());
  // More rows than a new column is filled with at once.
  const Ids keys = Sequence(-5, 66'000);
  const Ids later = Sequence(100'000, 9);
  Start();
  Create("t", Counts());
  Create("model", from_the_start);
  for (const char* name : {"t", "model"}) {
    Fill(keys, name);
    ASSERT_OK(Send(Verb::kErase, name, {0, 7, 65'990}).get());
  }
  for (const ColumnSpec& column : added) ASSERT_OK(Add(column));
  for (const char* name : {"t", "model"}) Fill(later, name);
  for (int restarts = 0; restarts < 2; ++restarts) {
    for (const Ids* some : {&keys, &later}) {
      EXPECT_TRUE(Lookup(*some).value() == Lookup(*some, "model").value());
    }
    if (restarts == 0) CutPowerAndStart();
  }
}

TEST_P(ColumnsTest, DroppingFreesTheMemoryAndTheName) {
  const Ids keys = Sequence(1, 300);
  Start();
  Create("t", Counts());
  Create("model", Counts());
  Fill(keys);
  const Answer filled = Lookup(keys);
  const int64_t bytes = MemoryBytes();
  ASSERT_OK(Add(Wide("wide")));
  const int64_t used = device().budget().used();
  EXPECT_GT(MemoryBytes(), bytes + 4 * kMiB);
  ASSERT_OK(Drop("wide"));
  EXPECT_EQ(MemoryBytes(), bytes);
  EXPECT_LT(device().budget().used(), used - 4 * kMiB);
  EXPECT_EQ(Lookup(keys), filled);

  ASSERT_OK(Drop("n"));
  ASSERT_OK(Add(Counts().columns.front()));
  ASSERT_OK(Send(Verb::kInsert, "model", keys).get());
  EXPECT_EQ(Lookup(keys), Lookup(keys, "model"));
  CutPowerAndStart();
  EXPECT_EQ(Lookup(keys), Lookup(keys, "model"));
}

TEST_P(ColumnsTest, ARefusalChangesNothing) {
  Start();
  TableSpec limited = Counts();
  limited.memory_limit_bytes = 8 * kMiB;
  TableSpec full{{DType::kInt64}};
  for (int i = 0; i < kMaxColumns; ++i) full.columns.push_back({absl::StrCat(i), {DType::kBool}});
  Create("t", Counts());
  Create("limited", limited);
  Create("full", full);
  ASSERT_OK(host().Create({"grid", SessionSpec::Of(GridSpec{.voxel_size = {1, 1, 1}})}));
  for (const char* name : {"t", "limited"}) Fill(Sequence(0, 1000), name);
  const Sessions before = host().DumpAll();
  const int64_t version = host().runtime().Describe("t")->version;

  const ColumnSpec byte{"byte", {DType::kInt8}};
  EXPECT_THAT(Add({"", byte.type}), FailsWith(Code::kInvalidArgument, "column name"));
  EXPECT_THAT(Add({"x", {DType::kInt8, {0}}}), FailsWith(Code::kInvalidArgument, "int8[0]"));
  EXPECT_THAT(Add({"x", byte.type, NormalDefault()}), FailsWith(Code::kInvalidArgument, "float"));
  EXPECT_THAT(Add({"x", {DType::kInt8, {kMaxRowBytes}}}),
              FailsWith(Code::kInvalidArgument, "bytes a row"));
  EXPECT_THAT(Add(Counts().columns.front()), FailsWith(Code::kAlreadyExists, "column \"n\""));
  EXPECT_THAT(Drop("x"), FailsWith(Code::kInvalidArgument, "the table has n"));
  EXPECT_THAT(Add(byte, {}, "full"), FailsWith(Code::kInvalidArgument, "at most 32"));
  EXPECT_THAT(Add(byte, {}, "grid"), FailsWith(Code::kFailedPrecondition, "is a grid"));
  EXPECT_THAT(Drop("n", {}, "grid"), FailsWith(Code::kFailedPrecondition, "is a grid"));
  EXPECT_THAT(Add(Wide("x"), {}, "limited"), FailsWith(Code::kResourceExhausted, "memory limit"));
  WithFreeMemory(8 * kMiB,
                 [&] { EXPECT_THAT(Add(Wide("x")), FailsWith(Code::kResourceExhausted, "")); });
  host().runtime().SetMemoryQuotas({{{"t"}, 8 * kMiB}});
  EXPECT_THAT(Add(Wide("x")), FailsWith(Code::kResourceExhausted, "quota"));

  EXPECT_EQ(host().runtime().Describe("t")->version, version);
  EXPECT_EQ(host().DumpAll(), before);
  EXPECT_EQ(CutPowerAndStart().DumpAll(), before);
}

TEST_P(ColumnsTest, ARepeatOfAChangeAppliesOnce) {
  const ColumnSpec byte{"byte", {DType::kInt8}};
  Start();
  Create("t", Counts());
  ASSERT_OK(Add(byte, {7, 1}));
  ASSERT_OK(Drop("n", {7, 2}));
  ASSERT_OK(Drop("byte"));
  ASSERT_OK(Add(Counts().columns.front()));
  Fill({1, 2});
  const Sessions before = host().DumpAll();
  for (int restarts = 0; restarts < 2; ++restarts) {
    ASSERT_OK(Add(byte, {7, 1}));
    ASSERT_OK(Drop("n", {7, 2}));
    EXPECT_EQ(host().DumpAll(), before);
    CutPowerAndStart();
  }
}

TEST_P(ColumnsTest, AWriteThatIsRepeatedAfterAChangeGetsItsFirstAnswer) {
  TableSpec spec = Counts();
  spec.max_rows = 4;
  spec.when_full = WhenFull::kEvict;
  const CreateRequest create{"t", SessionSpec::Of(spec), false, {7, 1}};
  // With the wide column, the reply that the insert may need is over this limit.
  const RuntimeOptions options{.max_message_bytes = 1 << 15};
  Start(options);
  ASSERT_OK(host().Create(create));
  const Ids old_keys = {0, 1, 2};
  const Ids new_keys = {7, 8, 9};
  const TensorView olds = TensorView::Of(old_keys);
  const TensorView news = TensorView::Of(new_keys);
  const verbs::ImportRows import{{olds, olds, {{"n", olds}}}};
  const verbs::Insert evicting{.keys = news, .return_evicted = true};
  const verbs::Insert adding{news, {{"n", news}}, OnConflict::kAdd};
  const auto write = [&] {
    return std::vector<std::string>{host().Send({"t", {7, 2}}, import).get().value(),
                                    host().Send({"t", {7, 3}}, evicting).get().value(),
                                    host().Send({"t", {7, 4}}, adding).get().value()};
  };
  const std::vector<std::string> first = write();
  const verbs::Insert returning{.keys = news, .returned_columns = {{"n"}}};
  ASSERT_OK(host().Send({"t", {7, 5}}, returning).get());

  const std::function<Answer()> changes[] = {
      [&] { return Add({"byte", {DType::kInt8}}); }, [&] { return Drop("n"); },
      [&] { return Add({"n", {DType::kFloat64}}); }, [&] { return Add(Wide("wide")); }};
  for (const auto& change : changes) {
    ASSERT_OK(change());
    for (int restarts = 0; restarts < 2; ++restarts) {
      const int64_t version = host().runtime().Describe("t")->version;
      EXPECT_EQ(write(), first);
      ASSERT_OK(host().Send({"t", {7, 5}}, returning).get());
      ASSERT_OK(host().Create(create));
      EXPECT_EQ(host().runtime().Describe("t")->version, version);
      CutPowerAndStart(options);
    }
  }
  EXPECT_THAT(host().Send({"t", {7, 6}}, adding).get(),
              FailsWith(Code::kInvalidArgument, "expected float64"));
  ASSERT_OK(host().runtime().ReleaseResults({7}));
  EXPECT_THAT(host().Send({"t", {7, 4}}, adding).get(),
              FailsWith(Code::kFailedPrecondition, "may have been before"));
}

TEST_P(ColumnsTest, RequestsQueuedBehindAChangeSeeTheNewColumns) {
  const Ids keys = {1, 2, 3};
  const TensorView list = TensorView::Of(keys);
  Start();
  Create("t", {{DType::kInt64}, {{"gone", {DType::kInt64}}, {"n", {DType::kInt64}}}});
  Create("model", {{DType::kInt64}, {{"n", {DType::kInt64}}, {"new", {DType::kInt8, {9}}}}});
  Fill(keys, "model");
  std::promise<void> release = host().Hold("t");
  auto drop = host().Send({"t"}, verbs::DropColumn{.column = "gone"});
  auto add = host().Send({"t"}, verbs::AddColumn{.column = {"new", {DType::kInt8, {9}}}});
  auto stale_write = host().Send({"t", {7, 1}}, verbs::Insert{list, {{"gone", list}}});
  auto write = host().Send({"t"}, verbs::Insert{list, {{"n", list}}});
  auto stale_read = host().Send({"t"}, verbs::Find{list, {{"gone"}}});
  auto read = host().Send({"t"}, verbs::Find{list});
  auto same_read = host().Send({"t"}, verbs::Find{list});
  release.set_value();
  for (auto* answer : {&drop, &add, &write}) ASSERT_OK(answer->get());
  for (auto* answer : {&stale_write, &stale_read}) {
    EXPECT_THAT(answer->get(), FailsWith(Code::kInvalidArgument, "unknown column \"gone\""));
  }
  for (auto* answer : {&read, &same_read}) EXPECT_EQ(answer->get(), Lookup(keys, "model"));
}

TEST_P(ColumnsTest, AScanKeepsTheColumnsThatItBeganWithOrSaysWhyNot) {
  Start();
  for (const char* name : {"t", "model"}) {
    Create(name, {{DType::kInt64}, {{"gone", {DType::kInt8}}, {"n", {DType::kInt64}}}});
    Fill({4, 5, 6, 7}, name);
  }
  const auto begin = [&](const std::string& name) {
    return host().runtime().Scan({name}, verbs::ScanRows{{{"n"}}}, 1).value();
  };
  const auto next = [](const auto& pages) {
    return Ask<RowBatchView>([&](auto done) { pages->Next(done, {}); }, AnswerOf<RowBatchView>)
        .get();
  };
  const auto pages = begin("t");
  const auto model = begin("model");
  const auto of_all = host().runtime().Scan({"t"}, verbs::ScanRows(), 1).value();
  const auto model_of_all = host().runtime().Scan({"model"}, verbs::ScanRows(), 1).value();
  ASSERT_OK(Add({"new", {DType::kInt8}}));
  EXPECT_EQ(next(of_all).value(), next(model_of_all).value());
  ASSERT_OK(Drop("gone"));
  EXPECT_EQ(next(pages).value(), next(model).value());
  EXPECT_THAT(next(of_all), FailsWith(Code::kInvalidArgument, "unknown column \"gone\""));
  ASSERT_OK(Drop("n"));
  ASSERT_OK(Add({"n", {DType::kFloat64}}));
  EXPECT_THAT(next(pages), FailsWith(Code::kAborted, "another type"));
}

TEST_P(ColumnsTest, EveryDurabilityKeepsAChangeThroughAPowerCut) {
  for (const Durability durability :
       {Durability::kSync, Durability::kAsync, Durability::kSnapshot, Durability::kNone}) {
    Start({.flush_interval = std::chrono::hours(1)});
    TableSpec spec = Counts();
    spec.durability = durability;
    Create("t", spec);
    Fill({1, 2, 3});
    const ColumnSpec bell{"bell", {DType::kFloat32}, NormalDefault(), /*is_added=*/true};
    ASSERT_OK(Add(bell));
    ASSERT_OK(Drop("n"));
    const Answer rows = Lookup({1, 2, 3});
    CutPowerAndStart();
    EXPECT_TRUE(host().runtime().Describe("t")->table.columns == std::vector{bell});
    EXPECT_EQ(Lookup({1, 2, 3}) == rows, durability != Durability::kNone) << Name(durability);
    ASSERT_OK(host().Delete("t"));
  }
}

TEST_P(ColumnsTest, ChangesBetweenThePagesOfASnapshotOrABackupComeBackAsOneMoment) {
  constexpr size_t kStepsBefore = 12;
  constexpr size_t kStepsToFirstDrop = kStepsBefore + 5;
  const std::array durabilities = {Durability::kSync, Durability::kSnapshot, Durability::kNone};
  for (uint32_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    const Durability durability = durabilities.at(seed % 3);
    Stop();
    const Script script = Script::OfChangingColumns(device(), seed, durability);
    StartOn(std::make_unique<FakeFileSystem>(), {.snapshot_page_bytes = 1});
    for (size_t step = 0; step < kStepsBefore; ++step) ASSERT_OK(script.Run(host(), step));

    // Each write to the snapshot sends one more step.
    std::vector<std::future<Answer>> answers;
    std::mutex mutex;
    disk().SetHook([&](const FakeFileSystem::Call& call) {
      if (call.verb != "write" || !absl::EndsWith(call.path, "draft.snapshot")) {
        return absl::OkStatus();
      }
      const std::lock_guard lock(mutex);
      const size_t step = kStepsBefore + answers.size();
      if (step == script.size()) return absl::OkStatus();
      answers.push_back(script.step(step).send(host()));
      // The step's own answer may wait for this snapshot. A read behind it shows that it has run.
      return host().Send({"t"}, verbs::GetStats()).get().status();
    });
    // With a log, a backup is the last snapshot and the log.
    if (HasLog(durability)) {
      ASSERT_OK(host().Snapshot("t"));
    }
    ASSERT_OK_AND_ASSIGN(const std::string backup, host().Backup("t"));
    disk().SetHook(nullptr);
    std::unique_lock lock(mutex);
    std::vector<std::future<Answer>> sent = std::move(answers);
    lock.unlock();
    for (std::future<Answer>& answer : sent) ASSERT_OK(answer.get());
    size_t moment = kStepsBefore + sent.size();
    if (durability != Durability::kNone) {
      ASSERT_OK(CheckDataDirectory(Host::kPath, *disk().AfterKill())->front().status);
    }
    if (HasLog(durability)) {
      ASSERT_EQ(CutPowerAndStart().DumpAll(), script.after(moment));
    }

    ASSERT_OK(StartOn(std::make_unique<FakeFileSystem>()).Restore("t", backup));
    const Sessions found = host().DumpAll();
    while (moment > kStepsToFirstDrop && found != script.after(moment)) --moment;
    ASSERT_EQ(found, script.after(moment));
  }
}

TEST_P(ColumnsTest, ATableRecoversThoughItsDroppedColumnsNoLongerFit) {
  Start();
  Create("t", {{DType::kInt64}, {{"first", {DType::kInt8}}, {"n", {DType::kInt64}}}});
  Fill(Sequence(0, 2000));
  ASSERT_OK(Add(Wide("again")));
  ASSERT_OK(Add({"bell", {DType::kFloat32}, NormalDefault()}));
  Fill(Sequence(5000, 3));
  ASSERT_OK(Drop("first"));
  ASSERT_OK(Drop("again"));
  ASSERT_OK(Add({"again", {DType::kFloat64}, UniformDefault()}));
  Fill(Sequence(6000, 3));
  const Sessions before = host().DumpAll();
  std::unique_ptr<FakeFileSystem> killed = disk().AfterKill();
  Stop();
  const int64_t refusals = device().budget().refusals();
  WithFreeMemory(16 * kMiB, [&] { StartOn(std::move(killed)); });
  EXPECT_GT(device().budget().refusals(), refusals);
  EXPECT_TRUE(host().DumpAll() == before);
}

TEST_P(ColumnsTest, ARestoreNeedsOnlyTheMemoryOfTheColumnsThatRemain) {
  Start();
  Create("t", Counts());
  Fill(Sequence(0, 1000));
  ASSERT_OK(Add(Wide("wide")));
  const std::string with_it = host().Backup("t").value();
  ASSERT_OK(Drop("wide"));
  host().runtime().SetMemoryQuotas({{{"copy"}, 8 * kMiB}});
  EXPECT_THAT(host().Restore("copy", with_it), FailsWith(Code::kResourceExhausted, "quota"));
  ASSERT_OK(host().Restore("copy", host().Backup("t").value()));
  EXPECT_EQ(host().Dump("copy"), host().Dump("t"));
}

TEST_P(ColumnsTest, AStoredChangeThatNoCallCouldMakeIsDamage) {
  Start();
  const SessionSpec table = SessionSpec::Of(Counts());
  const ColumnSpec byte{"byte", {DType::kInt8}};
  const std::string entry(8, '\1');
  const effect::Write write{ArrayBit(kFirstColumnArray), 1, 0, {}, BytesIn(entry)};
  ASSERT_OK(host().Restore(
      "t", BackupWith(table, {effect::Extend{1}, write, effect::SetColumns{{byte}}})));
  for (const std::string& backup :
       {BackupWith(table, {effect::SetColumns{{byte, byte}}}),
        BackupWith(table, {effect::SetColumns{{{"x", {DType::kInt8, {-1}}}}}}),
        BackupWith(table, {effect::SetColumns{{{"x", byte.type, NormalDefault()}}}}),
        BackupWith(table, {effect::Extend{1}, effect::SetColumns{}, write}),
        BackupWith(SessionSpec::Of(GridSpec{.voxel_size = {1, 1, 1}}), {effect::SetColumns{}})}) {
    EXPECT_THAT(host().Restore("damaged", backup), FailsWith(Code::kDataLoss, "the backup"));
  }
}

TEST_P(ColumnsTest, ExistOkMayLeaveOutOnlyColumnsThatWereAdded) {
  const auto open = [&](const std::vector<ColumnSpec>& columns) {
    return host().Create({"t", SessionSpec::Of(TableSpec{{DType::kInt64}, columns}), true});
  };
  const ColumnSpec n = Counts().columns.front();
  const ColumnSpec byte{"byte", {DType::kInt8}};
  Start();
  Create("t", Counts());
  ASSERT_OK(Add(byte));
  for (int restarts = 0; restarts < 3; ++restarts) {
    ASSERT_OK(open({n}));
    ASSERT_OK(open({byte, n}));
    EXPECT_THAT(open({byte}), FailsWith(Code::kAlreadyExists, "n int64"));
    EXPECT_THAT(open({n, {"byte", n.type}}), FailsWith(Code::kAlreadyExists, "byte int8"));
    if (restarts == 1) {
      ASSERT_OK(host().Snapshot("t"));
    }
    CutPowerAndStart();
  }
}

HASHERY_RUN_ON(ColumnsTest, "cpu", "shuffled", "simulated_gpu", "cuda");

}  // namespace
}  // namespace hashery
