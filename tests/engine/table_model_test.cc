#include "tests/engine/support/table_model.h"

#include "tests/engine/support/device_table.h"
#include "tests/engine/support/devices.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

const TensorType kId{DType::kInt64};
const std::vector<ColumnSpec> kOneColumn = {{"value", {DType::kFloat32}}};

struct Traffic {
  int64_t distinct_keys;
  int64_t longest_batch;
  int rounds;
  bool upkeep = false;  // Whether to shrink, reserve and change the index now and then.
  bool faults = false;  // Whether to fail each allocation of each call in turn.
};

class TableAgainstModel : public OnEveryDevice {
 protected:
  void CheckEveryIndex(TableSpec spec, const Traffic& traffic) {
    for (const IndexKind index : kIndexes) {
      spec.index = index;
      Check(spec, traffic);
    }
  }

  void Check(const TableSpec& spec, const Traffic& traffic,
             TableOptions options = table_options()) {
    SCOPED_TRACE(absl::StrCat(spec.SchemaToString(), " under ", Name(spec.index)));
    RandomCalls calls(spec, spec.key.bytes() + traffic.rounds, traffic.distinct_keys,
                      traffic.longest_batch);
    TableModel model(spec);
    std::chrono::seconds now(0);
    options.clock = [&] { return now; };
    DeviceTable table(device(), spec, options);
    const auto check_contents = [&] {
      ASSERT_EQ(table.Apply(calls.FindEverything()), model.Apply(calls.FindEverything()));
    };
    // Runs `attempt` until it succeeds, letting it make one more allocation each time.
    const auto persist = [&](const std::function<bool(const std::function<bool()>&)>& attempt) {
      for (int allowed = 0, asked = 0; !HasFailure(); ++allowed, asked = 0) {
        if (attempt([&] { return traffic.faults && asked++ >= allowed; }) || asked <= allowed)
          return;
        ++refusals_;
        check_contents();
      }
    };

    for (int round = 0; round < traffic.rounds && !HasFailure(); ++round) {
      SCOPED_TRACE(round);
      const Call call = calls.Next();
      Outcome outcome;
      persist([&](const auto& fail) {
        return (outcome = table.Apply(call, fail)).code == absl::StatusCode::kOk;
      });
      ASSERT_EQ(outcome, model.Apply(call));

      if (traffic.upkeep && round % 5 == 0) {
        const int choice = round / 5 % 5;
        persist([&](const auto& fail) { return Upkeep(*table, choice, fail).ok(); });
        if (choice == 3) model.Shrink();
      }
      ++now;
      model.Wait(1);
      ASSERT_OK(table->Expire([](int64_t) { return absl::OkStatus(); }));
      ASSERT_EQ(table->size(), model.size());
      ASSERT_EQ(table->stats().end_row, model.end_row());
      ASSERT_EQ(table->stats().candidates, model.candidates());
    }
    check_contents();
    lent_.clear();
    last_stats_ = table->stats();
    last_index_failures_ = table->index().failures();
  }

  absl::Status Upkeep(Table& table, int choice, const std::function<bool()>& fail) {
    const int64_t limit = table.spec().max_rows;
    InjectFaults(device(), fail);
    absl::Status status;
    if (choice < 3) status = table.SetIndex(kIndexes.at(choice));
    if (choice == 3) status = table.Shrink();
    if (choice == 4) status = table.Reserve(limit > 0 ? limit : 2 * table.size());
    if (moves_columns_ && status.ok()) {
      std::vector<ColumnSpec> columns = table.spec().columns;
      columns.front().placement = choice % 2 == 0 ? Placement::kDevice : Placement::kHost;
      columns.back().placement = choice < 2 ? Placement::kDevice : Placement::kHost;
      status = table.SetColumns(columns, Table::LoadSource::kUser);
    }
    if (shares_ && status.ok()) status = ShareAndThaw(table, /*has_reader=*/choice % 2 == 0);
    InjectFaults(device(), nullptr);
    return status;
  }

  std::vector<uint64_t> BytesOf(const Mapping& pages) {
    return Download(reinterpret_cast<const uint64_t*>(pages.data()), pages.bytes() / 8);
  }

  // A reader stays until the next time, when the table's later writes must not show in its pages.
  absl::Status ShareAndThaw(Table& table, bool has_reader) {
    for (const auto& [pages, bytes] : std::exchange(lent_, {})) {
      EXPECT_TRUE(BytesOf(*pages) == bytes);
    }
    absl::Status status = table.SetFrozen(true);
    if (const absl::StatusOr<SharedArrays> shared = table.Share(); !shared.ok()) {
      status = shared.status();
    } else if (has_reader) {
      for (const auto& pages : shared->arrays) {
        if (pages != nullptr) lent_.emplace_back(pages, BytesOf(*pages));
      }
    }
    status.Update(table.SetFrozen(false));
    if (table.is_frozen()) lent_.clear();
    // With no reader, it needs no memory.
    EXPECT_EQ(table.SetFrozen(false), absl::OkStatus());
    return status;
  }

  // NOLINTBEGIN(readability-identifier-naming): a fixture's members are its tests' own.
  bool moves_columns_ = false;
  bool shares_ = false;
  std::vector<std::pair<std::shared_ptr<const Mapping>, std::vector<uint64_t>>> lent_;
  int refusals_ = 0;
  TableStats last_stats_;
  int64_t last_index_failures_ = 0;
  // NOLINTEND(readability-identifier-naming)
};

TEST_P(TableAgainstModel, AgreesForEveryKindOfKey) {
  const std::vector<TensorType> keys = {
      {DType::kInt8},        {DType::kUint16},     {DType::kInt32},      {DType::kInt64},
      {DType::kInt32, {2}},  {DType::kInt32, {3}}, {DType::kInt32, {4}}, {DType::kInt16, {5}},
      {DType::kUint8, {13}}, {DType::kInt32, {7}}, {DType::kInt64, {8}}, {DType::kUint8, {63}}};
  for (const TensorType& key : keys) CheckEveryIndex({key, kOneColumn}, {1000, 500, 40});
}

TEST_P(TableAgainstModel, AgreesForEveryDtypeUnderEveryRule) {
  TableSpec spec{kId};
  for (int number = 1; number <= static_cast<int>(DType::kFloat64); ++number) {
    const auto dtype = static_cast<DType>(number);
    ColumnSpec& column =
        spec.columns.emplace_back(ColumnSpec{std::string(Name(dtype)), {dtype, {1 + number % 3}}});
    if (number % 2 == 1) column.default_value = Tensor{{dtype}, std::string(ByteWidth(dtype), 1)};
  }
  CheckEveryIndex(spec, {100, 150, 80});
}

TEST_P(TableAgainstModel, AgreesWhenKeysRepeatDozensOfTimes) {
  TableSpec spec{kId, {{"odd", {DType::kUint8, {35}}}}};
  for (int number = 1; number <= static_cast<int>(DType::kFloat64); ++number) {
    const auto dtype = static_cast<DType>(number);
    spec.columns.push_back({std::string(Name(dtype)), {dtype, {16 / ByteWidth(dtype)}}});
  }
  Check(spec, {4, 800, 100});
}

TEST_P(TableAgainstModel, AgreesForRowsWiderThanAWarp) {
  Check({kId, {{"block", {DType::kFloat64, {6, 12}}}, {"odd", {DType::kUint8, {77}}}}},
        {200, 100, 60});
}

TEST_P(TableAgainstModel, AgreesWhenEveryBatchFitsAndIsClaimed) {
  CheckEveryIndex({.key = kId, .capacity = 1 << 14}, {5000, 4000, 30});
  CheckEveryIndex({.key = {DType::kInt32, {3}}, .capacity = 1 << 14}, {5000, 4000, 30});
}

TEST_P(TableAgainstModel, AgreesWhenBatchesGoThroughTheIndexByPart) {
  TableOptions options = table_options();
  options.index.shortest_partitioned_batch = 1;
  Check({.key = kId, .columns = {{"word", {DType::kInt64}}}, .capacity = 1 << 14}, {5000, 300, 150},
        options);
  Check({.key = {DType::kUint8, {5}}, .columns = {{"word", {DType::kFloat32}}}}, {500, 300, 40},
        options);
  Check({.key = {DType::kInt32}, .capacity = 1 << 14}, {5000, 100, 60, false, /*faults=*/true},
        options);
  for (const IndexKind index : {IndexKind::kCuckoo, IndexKind::kSlab}) {
    Check({.key = kId, .index = index, .capacity = 700}, {600, 100, 80, false, /*faults=*/true},
          options);
  }
}

TEST_P(TableAgainstModel, AgreesUnderLongChurnOfASmallTable) {
  CheckEveryIndex({{DType::kUint64}, kOneColumn}, {90, 40, 500});
}

TEST_P(TableAgainstModel, AgreesWhenCuckooChainsFail) {
  TableOptions options = table_options();
  options.index.cuckoo_moves = 1;
  Check({.key = kId, .index = IndexKind::kCuckoo, .max_rows = 300, .when_full = WhenFull::kEvict},
        {2000, 200, 100}, options);
  EXPECT_GT(last_index_failures_, 0);
}

TEST_P(TableAgainstModel, AgreesWhenItsMemoryIsSharedAndTakenBack) {
  shares_ = true;
  CheckEveryIndex({{DType::kUint8, {13}}, kOneColumn}, {500, 200, 22, /*upkeep=*/true});
  Check({kId, kOneColumn}, {500, 100, 8, /*upkeep=*/true, /*faults=*/true});
  EXPECT_GT(refusals_, 10);
}

TEST_P(TableAgainstModel, AgreesOnWhatMaxRowsRefuses) {
  CheckEveryIndex({.key = {DType::kInt32}, .columns = kOneColumn, .max_rows = 100}, {300, 80, 150});
}

TEST_P(TableAgainstModel, AgreesOnWhatIsEvicted) {
  TableSpec spec{.key = kId, .columns = kOneColumn, .max_rows = 40, .when_full = WhenFull::kEvict};
  CheckEveryIndex(spec, {300, 90, 150});
  EXPECT_GT(last_stats_.evicted, 100);
  spec.max_rows = 1200;
  spec.reuse_rows = false;
  Check(spec, {20000, 150, 500});
  EXPECT_GT(last_stats_.evicted, 300);
}

TEST_P(TableAgainstModel, AgreesOnWhatIsAdmitted) {
  CheckEveryIndex({.key = kId, .columns = kOneColumn, .admit_after = 3}, {600, 200, 60});
  EXPECT_GT(last_stats_.candidates, 50);
  Check({.key = {DType::kUint8, {13}}, .max_rows = 60, .admit_after = 2, .max_candidates = 50},
        {400, 600, 150, /*upkeep=*/true});
  Check({.key = {DType::kInt16}, .ttl_seconds = 9, .admit_after = 40, .max_candidates = 1},
        {30, 400, 80});
  Check({.key = kId, .admit_after = 2, .max_candidates = 3000}, {20000, 40000, 11});
}

TEST_P(TableAgainstModel, AgreesOnWhatIsEvictedByFrequency) {
  TableSpec spec{.key = kId,
                 .columns = kOneColumn,
                 .max_rows = 40,
                 .when_full = WhenFull::kEvict,
                 .evict_by = EvictBy::kFrequency};
  CheckEveryIndex(spec, {300, 90, 200, /*upkeep=*/true});
  EXPECT_GT(last_stats_.evicted, 100);
  spec.max_rows = 500;
  for (const bool reuse_rows : {true, false}) {
    spec.reuse_rows = reuse_rows;
    Check(spec, {4000, 120, 900});
    EXPECT_GT(last_stats_.evicted, 1000);
  }
}

TEST_P(TableAgainstModel, AgreesOnAdmissionWithEvictionAfterEachAllocationFailsInTurn) {
  for (const EvictBy order : {EvictBy::kRecency, EvictBy::kFrequency}) {
    Check({.key = kId,
           .columns = kOneColumn,
           .max_rows = 12,
           .when_full = WhenFull::kEvict,
           .admit_after = 2,
           .max_candidates = 60,
           .evict_by = order},
          // A find is a use for recency, so only frequency is checked between the attempts.
          {120, 60, 120, /*upkeep=*/false, /*faults=*/order == EvictBy::kFrequency});
    EXPECT_GT(last_stats_.evicted, 10);
  }
  EXPECT_GT(refusals_, 200);
}

TEST_P(TableAgainstModel, AgreesOnWhatExpires) {
  for (const bool reuse_rows : {true, false}) {
    CheckEveryIndex({.key = {DType::kInt64, {2}}, .reuse_rows = reuse_rows, .ttl_seconds = 9},
                    {300, 100, 80});
    EXPECT_GT(last_stats_.expired, 20);
  }
}

TEST_P(TableAgainstModel, AgreesThroughShrinkingReservingAndChangingTheIndex) {
  for (const bool reuse_rows : {true, false}) {
    Check({.key = kId, .columns = kOneColumn, .reuse_rows = reuse_rows},
          {200, 600, 300, /*upkeep=*/true});
  }
}

TEST_P(TableAgainstModel, AgreesOnLargeBatches) {
  CheckEveryIndex({kId, {{"value", {DType::kFloat32, {4}}}}}, {40000, 100000, 11});
}

TEST_P(TableAgainstModel, IsWholeAfterEachAllocationFailsInTurn) {
  const Traffic traffic{150, 120, 30, /*upkeep=*/false, /*faults=*/true};
  TableSpec spec{kId, {{"a", {DType::kInt32}}, {"b", {DType::kUint8, {5}}}}};
  CheckEveryIndex(spec, traffic);
  spec.max_rows = 60;
  spec.when_full = WhenFull::kEvict;
  spec.ttl_seconds = 20;
  Check(spec, {150, 80, 100, /*upkeep=*/true, /*faults=*/true});
  EXPECT_GT(refusals_, 200);
  EXPECT_GT(last_stats_.evicted, 0);
}

HASHERY_RUN_ON_EVERY_DEVICE_AND_CLAIM(TableAgainstModel);

class HostColumnsAgainstModel : public TableAgainstModel {
 protected:
  static TableSpec OnHost(TableSpec spec) {
    for (ColumnSpec& column : spec.columns) column.placement = Placement::kHost;
    return spec;
  }
};

TEST_P(HostColumnsAgainstModel, AgreeForNarrowOddAndWideRows) {
  CheckEveryIndex(OnHost({kId,
                          {{"word", {DType::kInt64}},
                           {"odd", {DType::kUint8, {77}}, Tensor{{DType::kUint8}, "x"}},
                           {"wide", {DType::kFloat32, {68}}}}}),
                  {200, 100, 25});
}

TEST_P(HostColumnsAgainstModel, AgreeThroughMovesEvictionAndFailedAllocations) {
  moves_columns_ = true;
  Check(OnHost({.key = kId,
                .columns = {{"a", {DType::kInt32}}, {"b", {DType::kUint8, {5}}}},
                .max_rows = 60,
                .when_full = WhenFull::kEvict}),
        {150, 80, 60, /*upkeep=*/true, /*faults=*/true});
  EXPECT_GT(device().budget(Placement::kHost).refusals(), 3);
  EXPECT_GT(last_stats_.evicted, 0);
}

HASHERY_RUN_ON(HostColumnsAgainstModel, "cpu", "shuffled", "simulated_gpu", "cuda");

}  // namespace
}  // namespace hashery
