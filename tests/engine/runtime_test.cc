#include "engine/runtime/runtime.h"

#include <future>
#include <numeric>
#include <set>
#include <thread>

#include "tests/engine/support/devices.h"
#include "tests/engine/support/host.h"
#include "tests/engine/support/table_model.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Ids = std::vector<int64_t>;

class RuntimeTest : public OnEveryDevice {
 protected:
  void SetUp() override {
    OnEveryDevice::SetUp();
    if (IsSkipped() || HasFailure()) return;
    host_ = Host::Start(device(), files_, {.max_message_bytes = 1 << 20}).value();
    ASSERT_OK(Create("t", spec_));
  }
  void TearDown() override {
    host_.reset();
    OnEveryDevice::TearDown();
  }

  absl::StatusOr<SessionInfo> Create(const std::string& name, const TableSpec& spec,
                                     bool exist_ok = false) {
    const auto start = [&](auto done) {
      runtime().Submit({name, SessionSpec::Of(spec), exist_ok}, done);
    };
    return Ask<SessionInfo>(start, [](auto result) { return result; }).get();
  }
  std::future<Outcome> Send(const Call& call) {
    return Ask<TableResult>(
        [&](auto done) { RequestFor("t", spec_, call).SubmitTo(runtime(), done); }, OutcomeOf);
  }
  absl::Status Try(const TableRequest& request) {
    return Ask<TableResult>([&](auto done) { request.SubmitTo(runtime(), done); },
                            StatusOf<TableResult>)
        .get();
  }
  std::future<absl::Status> Delete() {
    return Ask<std::monostate>([&](auto done) { runtime().Delete("t", done); },
                               StatusOf<std::monostate>);
  }

  // Each keeps a queue in its turn until the promise is kept or dropped, so that requests pile up.
  std::promise<void> Hold() { return host().Hold("t"); }
  std::promise<void> HoldVoxelize() {
    std::promise<void> release;
    const auto holding = std::make_shared<std::promise<void>>();
    runtime().Submit(VoxelizeRequest{{{DType::kFloat32, {0, 3}}}, {{1, 1, 1}}},
                     [holding, released = release.get_future().share()](
                         const absl::StatusOr<VoxelizeResult>& /*nothing*/) {
                       holding->set_value();
                       released.wait();
                     });
    holding->get_future().wait();
    return release;
  }

  Host& host() { return *host_; }
  Runtime& runtime() { return host_->runtime(); }
  const TableSpec& spec() const { return spec_; }

 private:
  const TableSpec spec_{.key = {DType::kInt64},
                        .columns = {{"value", {DType::kFloat32, {3}}}, {"seen", {DType::kBool}}},
                        .max_rows = 150};
  FakeFileSystem files_;
  std::unique_ptr<Host> host_;
};

TEST_P(RuntimeTest, MergedRequestsGetWhatSerialOnesWouldThroughRefusalsAndEvictions) {
  for (const WhenFull when_full : {WhenFull::kRefuse, WhenFull::kEvict}) {
    TableSpec table = spec();
    table.when_full = when_full;
    ASSERT_OK(Delete().get());
    ASSERT_OK(Create("t", table));
    RandomCalls random(table, 1, 400, 120);
    std::vector<Call> calls;
    for (int run = 0; run < 80; ++run) {
      const Call first = random.Next();
      for (int i = 0; i < 8; ++i) {
        Call& call = calls.emplace_back(random.Next(first.verb));
        call.on_conflict = first.on_conflict;
        call.on_missing = first.on_missing;
        call.returns = first.returns;
      }
    }
    std::promise<void> hold = Hold();
    std::vector<std::future<Outcome>> outcomes;
    outcomes.reserve(calls.size());
    for (const Call& call : calls) outcomes.push_back(Send(call));
    hold.set_value();

    TableModel model(table);
    int refused = 0;
    for (size_t i = 0; i < calls.size(); ++i) {
      const Outcome expected = model.Apply(calls[i]);
      refused += expected.code == StatusCode::kOk ? 0 : 1;
      EXPECT_EQ(outcomes[i].get(), expected) << "for call " << i;
    }
    const SessionInfo info = runtime().Describe("t").value();
    EXPECT_GT(when_full == WhenFull::kEvict ? info.evicted : refused, 0);
    EXPECT_EQ(info.counters.requests, calls.size());
    EXPECT_LT(info.counters.launches, info.counters.requests * 2 / 3);
  }
}

TEST_P(RuntimeTest, ARequestUnderWayFinishesOnTheTableThatARenameReplaces) {
  const Call insert{Verb::kInsert, BytesOf(Ids{1, 2, 3})};
  Send(insert).get();
  ASSERT_OK(Create("next", spec()));
  ASSERT_OK_AND_ASSIGN(auto scan, runtime().Scan({"t"}, verbs::ScanRows(), /*page_rows=*/2));
  const auto page_length = [&] {
    const auto length = [](const auto& page) { return page.value().rows.length(); };
    return Ask<RowBatchView>([&](auto done) { scan->Next(done, {}); }, length).get();
  };
  const auto rename = [&](bool replace) {
    return Ask<SessionInfo>(
               [&](auto done) { runtime().Submit(RenameRequest{"next", "t", replace}, done); },
               StatusOf<SessionInfo>)
        .get();
  };
  EXPECT_EQ(page_length(), 2);
  EXPECT_THAT(rename(false), FailsWith(StatusCode::kAlreadyExists, "set replace"));
  ASSERT_OK(rename(true));
  EXPECT_EQ(page_length(), 1);
  EXPECT_EQ(page_length(), 0);
  scan.reset();
  EXPECT_THAT(Send(insert).get().changed, ElementsAre(1, 1, 1));
  EXPECT_EQ(runtime().Info()->sessions, 1);
}

TEST_P(RuntimeTest, KeysExpireWithoutTraffic) {
  TableSpec table = spec();
  table.ttl_seconds = 0.005;
  ASSERT_OK(Delete().get());
  ASSERT_OK(Create("t", table));
  Send({Verb::kInsert, BytesOf(Ids{1, 2})}).get();
  for (int wait = 0; wait < 60000 && runtime().Describe("t")->size > 0; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(runtime().Describe("t")->expired, 2);
}

TEST_P(RuntimeTest, ConcurrentCallersAgreeOnEachKeysRowAndOneInsertsIt) {
  Ids keys(100);
  std::iota(keys.begin(), keys.end(), 0);
  std::vector<std::future<std::pair<Ids, int>>> callers;
  callers.reserve(8);
  for (int caller = 0; caller < 8; ++caller) {
    callers.push_back(std::async(std::launch::async, [&, caller] {
      std::pair<Ids, int> seen = {Ids(100), 0};
      for (int64_t step = 0; step < 100; ++step) {
        const int64_t key = (step + int64_t{13} * caller) % 100;
        const Call call{Verb::kInsert, BytesOf(Ids{key})};
        const Outcome outcome = Send(call).get();
        seen.first[key] = outcome.rows.at(0);
        seen.second += outcome.changed.at(0);
      }
      return seen;
    }));
  }
  std::set<Ids> numberings;
  int inserted = 0;
  for (auto& caller : callers) {
    const auto [rows, count] = caller.get();
    numberings.insert(rows);
    inserted += count;
  }
  EXPECT_THAT(numberings, ElementsAre(testing::UnorderedElementsAreArray(keys)));
  EXPECT_EQ(inserted, 100);
}

TEST_P(RuntimeTest, ADeletionWaitsForEarlierRequestsAndFreesTheMemory) {
  const Call call{Verb::kInsert, BytesOf(Ids{1})};
  std::promise<void> hold = Hold();
  std::future<Outcome> before = Send(call);
  std::future<absl::Status> deleted = Delete();
  std::future<absl::Status> deleted_again = Delete();
  hold.set_value();
  EXPECT_THAT(before.get().rows, ElementsAre(0));
  EXPECT_EQ(deleted.get(), absl::OkStatus());
  EXPECT_EQ(Send(call).get().code, StatusCode::kNotFound);
  EXPECT_THAT(deleted_again.get(), FailsWith(StatusCode::kNotFound, "\"t\""));
  // An answer's own memory goes just after it has been given.
  while (runtime().Info()->memory_bytes > 0) std::this_thread::yield();
}

TEST_P(RuntimeTest, MergedVoxelizeCallsEachGetWhatTheyWouldAlone) {
  std::mt19937 random(1);
  std::vector<float> points(4000);
  for (float& x : points) x = random() % 50 == 0 ? NAN : static_cast<float>(random() % 600) / 100;
  const std::vector<Ids> splits = {{0, 300}, {0}, {0, 0}, {0, 40, 40, 500}, {0, 1}, {0, 999, 1000}};
  for (const Convention convention : {Convention::kOpen3d, Convention::kMmcv}) {
    const VoxelizeSettings settings{{1, 1, 1}, {0, 0, 0}, {5, 5, 5}, 3,    30,  convention,
                                    true,      true,      true,      true, true};
    const auto send = [&](const Ids& own) {
      const auto cloud = std::span(points).last(4 * own.back());
      return host().Send({TensorView::Of(cloud, {own.back(), 4}), settings, TensorView::Of(own)});
    };
    std::promise<void> hold = HoldVoxelize();
    const int64_t launches = runtime().Info()->counters.launches;
    std::vector<std::future<Answer>> merged;
    std::ranges::transform(splits, std::back_inserter(merged), send);
    hold.set_value();
    merged.back().wait();
    EXPECT_EQ(runtime().Info()->counters.launches, launches + 1);
    for (size_t i = 0; i < splits.size(); ++i) {
      EXPECT_EQ(merged[i].get().value(), send(splits[i]).get().value()) << "for call " << i;
    }
  }
}

TEST_P(RuntimeTest, ASmallRequestPassesAnotherSessionsLongWork) {
  ASSERT_OK(Create("other", spec()));
  const std::promise<void> hold = Hold();
  EXPECT_EQ(Try({Verb::kInsert, "other", TensorView::Of(Ids{1})}), absl::OkStatus());
}

TEST_P(RuntimeTest, ASnapshotEndsWhileItsSessionNeverRests) {
  const Ids keys = {1};
  ASSERT_OK(Try({Verb::kInsert, "t", TensorView::Of(keys)}));
  std::atomic<bool> goes_on = true;
  std::promise<void> rested;
  // Each answer queues the next find, so the queue is never empty at the end of a turn.
  const Callback<TableResult> find_again = [&](const absl::StatusOr<TableResult>& /*last*/) {
    goes_on ? runtime().Submit({"t"}, verbs::Find{TensorView::Of(keys)}, find_again)
            : rested.set_value();
  };
  find_again(TableResult());
  std::future<Answer> snapshot =
      std::async(std::launch::async, [this] { return host().Snapshot("t"); });
  const std::future_status outcome = snapshot.wait_for(std::chrono::minutes(1));
  goes_on = false;
  rested.get_future().wait();
  EXPECT_EQ(outcome, std::future_status::ready);
  EXPECT_EQ(snapshot.get().status(), absl::OkStatus());
}

TEST_P(RuntimeTest, AReserveFarPastTheMemoryLimitIsRefusedBeforeAnyIsTaken) {
  constexpr int64_t kLimit = 1 << 20;
  ASSERT_OK(Create("small", {.key = {DType::kInt64}, .memory_limit_bytes = kLimit}));
  device().budget().TakePeak();
  EXPECT_THAT(host().Send({"small"}, verbs::Reserve{.capacity = 1'000'000}).get(),
              FailsWith(StatusCode::kResourceExhausted, "memory limit"));
  EXPECT_LT(device().budget().TakePeak(), kLimit);
}

TEST_P(RuntimeTest, AnAbandonedWriteIsDroppedAndThoseBesideItRun) {
  const Ids first = {1};
  const Ids second = {2};
  std::promise<void> hold = Hold();
  std::future<Answer> dropped =
      host().Send(TableRequest{.verb = Verb::kInsert,
                               .name = "t",
                               .keys = TensorView::Of(first),
                               .caller = {.check_still_waiting = [](Caller::Wait) {
                                 return absl::CancelledError("gone");
                               }}});
  const Call call{Verb::kInsert, BytesOf(second)};
  std::future<Outcome> kept = Send(call);
  hold.set_value();
  EXPECT_THAT(dropped.get(), FailsWith(StatusCode::kCancelled, "gone"));
  EXPECT_THAT(kept.get().rows, ElementsAre(0));
  EXPECT_EQ(runtime().Describe("t")->counters.dropped, 1);
}

TEST_P(RuntimeTest, ResultsAreTheSameWhereverTheTensorsAre) {
  ASSERT_OK(Create("wide", {.key = {DType::kInt64}, .columns = {{"value", {DType::kInt64}}}}));
  const auto fetch = [this](const TensorView& tensor) {
    const OnLane lane(Lane::kCopies);
    Ids numbers(tensor.length());
    device().Copy(numbers.data(), tensor.data.data(), std::ssize(tensor.data));
    EXPECT_EQ(device().Wait(), absl::OkStatus());
    return numbers;
  };
  int64_t next_key = 0;
  for (const int64_t count : {0, 1, 4000, 9000, 40000}) {
    for (const auto fetches : {Caller::Fetches::kNothing, Caller::Fetches::kLargeResults,
                               Caller::Fetches::kAllResults}) {
      Ids keys(count);
      std::iota(keys.begin(), keys.end(), std::exchange(next_key, next_key + count));
      ASSERT_OK_AND_ASSIGN(const Buffer<int64_t> on_device, device().Allocate<int64_t>(count));
      device().Copy(on_device.data(), keys.data(), on_device.bytes());
      ASSERT_OK(device().Wait());
      TensorView shared = TensorView::Of(std::span(on_device.data(), count));
      shared.memory = device().is_cpu() ? Memory::kHost : Memory::kGpu;
      shared.is_shared = true;
      const Caller caller{.lends = Caller::Lends::kThreadForAnyWork, .fetches = fetches};
      const TableRequest insert{.verb = Verb::kInsert,
                                .name = "wide",
                                .keys = shared,
                                .columns = {{"value", TensorView::Of(keys)}},
                                .returned_columns = {{"value"}},
                                .caller = caller};
      const TableRequest find{
          .verb = Verb::kFind, .name = "wide", .keys = TensorView::Of(keys), .caller = caller};
      for (const TableRequest& request : {insert, find}) {
        ASSERT_OK_AND_ASSIGN(const TableResult result,
                             Ask<TableResult>([&](auto done) { request.SubmitTo(runtime(), done); },
                                              [](auto own) { return own; })
                                 .get());
        EXPECT_EQ(fetch(result.rows), keys);
        EXPECT_EQ(fetch(result.columns.at(0).values), keys);
        const bool stays = fetches == Caller::Fetches::kAllResults
                               ? count > 0
                               : fetches == Caller::Fetches::kLargeResults && count == 40000;
        EXPECT_EQ(result.columns[0].values.memory == Memory::kGpu, stays && !device().is_cpu());
      }
    }
  }
}

// Both lanes, lent threads and copies at once, which is what ThreadSanitizer should see.
TEST_P(RuntimeTest, SessionsThatRunSideBySideEachFollowTheModel) {
  TableSpec table = spec();
  table.max_rows = 0;
  const auto follow = [&](int number) {
    const std::string name = absl::StrCat("side", number);
    ASSERT_OK(Create(name, table));
    TableModel model(table);
    RandomCalls random(table, number, 3000, number == 0 ? 40000 : 300);
    for (int step = 0; step < (number == 0 ? 8 : 60); ++step) {
      Call call = random.Next();
      call.returns = false;
      TableRequest request = RequestFor(name, table, call);
      request.caller.lends = static_cast<Caller::Lends>((number + step) % 3);
      const auto start = [&](auto done) { request.SubmitTo(runtime(), done); };
      ASSERT_EQ(Ask<TableResult>(start, OutcomeOf).get(), model.Apply(call)) << name << step;
      if (step % 20 == 5) {
        ASSERT_OK(host().Snapshot(name));
      }
    }
  };
  std::vector<std::future<void>> sessions;
  sessions.reserve(4);
  for (int number = 0; number < 4; ++number)
    sessions.push_back(std::async(std::launch::async, follow, number));
}

TEST_P(RuntimeTest, ASessionStopsGrowingAtItsMemoryLimitAndStillServes) {
  constexpr int64_t kLimit = 300000;
  for (const IndexKind index : kIndexes) {
    ASSERT_OK(Delete().get());
    ASSERT_OK(Create("t", {.key = {DType::kInt64}, .index = index, .memory_limit_bytes = kLimit}));
    Ids keys(500);
    absl::Status status;
    for (int64_t first = 0; status.ok() && first < kLimit; first += std::ssize(keys)) {
      EXPECT_EQ(runtime().Describe("t")->size, first);
      std::iota(keys.begin(), keys.end(), first);
      status = Try({Verb::kInsert, "t", TensorView::Of(keys)});
    }
    EXPECT_THAT(status, FailsWith(StatusCode::kResourceExhausted, "past its memory limit"));
    const SessionInfo full = runtime().Describe("t").value();
    EXPECT_EQ(full.size, keys.front());
    EXPECT_THAT(full.memory_bytes, testing::AllOf(testing::Gt(kLimit / 3), testing::Le(kLimit)));
    EXPECT_EQ(Try({Verb::kInsert, "t", TensorView::Of(Ids{0, 1})}), absl::OkStatus());
    EXPECT_EQ(Try({Verb::kErase, "t", TensorView::Of(Ids{0, 1})}), absl::OkStatus());
  }
}

TEST_P(RuntimeTest, ExistOkChecksTheSchema) {
  EXPECT_THAT(Create("t", spec()), FailsWith(StatusCode::kAlreadyExists, "already exists"));
  EXPECT_EQ(Create("t", {spec().key, {spec().columns[1], spec().columns[0]}}, true)->table.max_rows,
            150);
  EXPECT_THAT(Create("t", {{DType::kInt32}}, true),
              FailsWith(StatusCode::kAlreadyExists, "the request has key int32, no columns"));
}

TEST_P(RuntimeTest, ABadRequestNamesItsCauseAndChangesNothing) {
  const Ids keys = {1, 2};
  const auto insert = [&](std::vector<ColumnView> columns) {
    return Try({Verb::kInsert, "t", TensorView::Of(keys), std::move(columns)});
  };
  const auto invalid = [](const char* text) {
    return FailsWith(StatusCode::kInvalidArgument, text);
  };
  const std::vector<float> floats(6);
  const TensorView good = TensorView::Of(floats, {2, 3});
  const std::array bytes = {std::byte{0}, std::byte{2}};

  EXPECT_THAT(insert({{"value", TensorView::Of(floats, {3, 2})}}),
              invalid("column \"value\": got float32[3, 2], expected float32[2, 3]"));
  EXPECT_THAT(insert({{"valu", good}}), invalid("the table has value, seen"));
  EXPECT_THAT(insert({{"value", good}, {"value", good}}), invalid("more than once"));
  EXPECT_THAT(insert({{"seen", {{DType::kBool, {2}}, bytes}}}), invalid("expected 0 or 1"));
  EXPECT_THAT(Try({Verb::kInsert, "t", good}), invalid("keys: got float32[2, 3]"));
  EXPECT_THAT(Try({Verb::kInsert, "t/", good}), invalid("session name"));
  EXPECT_THAT(Try({Verb::kFind, "t", TensorView::Of(Ids(60000))}),
              FailsWith(StatusCode::kResourceExhausted, "message size limit"));
  EXPECT_EQ(runtime().Describe("t")->counters.requests, 0);
}

HASHERY_RUN_ON(RuntimeTest, "cpu", "simulated_gpu", "cuda");

}  // namespace
}  // namespace hashery
