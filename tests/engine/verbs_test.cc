// What the runner gives every verb: merging that changes no result, and changes that another table
// can follow.
#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "engine/session/apply_effects.h"
#include "engine/verbs/upkeep/clear.h"
#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

using SendTo = std::function<std::future<Answer>(const std::string& name)>;

// Keeps the payload of each change.
struct Changes final : ChangeSink {
  void Append(Record change) override {
    std::string bytes;
    FrameWriter frames(FrameWriter::AppendingTo(bytes));
    EXPECT_EQ(frames.Add(change), absl::OkStatus());
    EXPECT_EQ(frames.Flush(), absl::OkStatus());
    payloads.push_back(bytes.substr(Record::kFrameHeaderBytes));
  }

  std::deque<std::string> payloads;
};

struct AddSink : verbs::Upkeep {
  static constexpr verbs::Traits kTraits{std::nullopt, verbs::Changes::kNothing};
  using Result = std::monostate;

  std::shared_ptr<ChangeSink> sink;

  absl::Status Apply(verbs::Batch& batch) const {
    batch.session.journal().sinks.push_back(sink);
    return absl::OkStatus();
  }
};

// For a session whose durability is none.
struct Follow : verbs::Upkeep {
  static constexpr verbs::Traits kTraits{std::nullopt, verbs::Changes::kDefinition};
  using Result = std::monostate;

  Bytes payload;

  absl::Status Apply(verbs::Batch& batch) const {
    HASHERY_ASSIGN_OR_RETURN(const auto change, DecodeChange(payload, batch.table.rows().arrays()));
    return ApplyEffects(batch.table, change);
  }
};

class VerbsTest : public RestartingHost {
 protected:
  int64_t Below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  void CreateGrids(int64_t max_voxels = 0) {
    const GridSpec spec{
        .voxel_size = {1, 1, 2},
        .features = {{"mean"}, {"min", FeatureRule::kMin}, {"latest", FeatureRule::kLatest}},
        .max_voxels = max_voxels};
    for (const char* name : {"merged", "alone"}) {
      ASSERT_OK(host().Create({name, SessionSpec::Of(spec)}));
    }
  }

  // Some coordinates and many values are not finite.
  TensorView RandomPoints(int64_t count) {
    std::vector<float>& numbers = points_.emplace_back(6 * count);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      numbers[i] = Below(i % 6 < 3 ? 60 : 5) == 0 ? NAN : static_cast<float>(Below(700)) / 97 - 3;
    }
    return TensorView::Of(numbers, {count, 6});
  }

  TensorView RandomCells(int64_t count) {
    std::vector<int32_t>& cells = cells_.emplace_back(3 * count);
    for (int32_t& each : cells) each = static_cast<int32_t>(Below(6) - 2);
    return TensorView::Of(cells, {count, 3});
  }

  template <typename AnyVerb>
  SendTo Sending(const AnyVerb& verb) {
    return [=, this, id = RequestId{9, ++sequence_}](const std::string& name) {
      return host().Send({name, id}, verb);
    };
  }

  SendTo RandomInsert() {
    InsertPointsOptions options{.time = static_cast<double>(Below(4))};
    if (Below(2) == 0)
      options.pose = Pose{0, 1, 0, 0.5 * static_cast<double>(Below(5)), -1, 0, 0, 0, 0, 0, 1, 0};
    if (Below(3) == 0) options.max_range = 4;
    if (Below(5) == 0) options.min_range = 2;
    return Sending(verbs::InsertPoints{RandomPoints(Below(4) == 0 ? 0 : Below(90)), options});
  }

  // Queues all the requests for "merged" at once, and sends them to "alone" one at a time. Returns
  // the launches that the first took.
  int64_t ExpectTheSameMergedAndAlone(const std::vector<SendTo>& requests) {
    const auto launches = [&] { return host().runtime().Describe("merged")->counters.launches; };
    const int64_t before = launches();
    std::promise<void> hold = host().Hold("merged");
    std::vector<std::future<Answer>> merged;
    merged.reserve(requests.size());
    for (const SendTo& send : requests) merged.push_back(send("merged"));
    hold.set_value();
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(merged[i].get(), requests[i]("alone").get()) << "for request " << i;
    }
    const int64_t taken = launches() - before;
    EXPECT_EQ(host().Dump("merged").value(), host().Dump("alone").value());
    return taken;
  }

  static std::vector<SendTo> Many(int count, const std::function<SendTo()>& make) {
    std::vector<SendTo> requests(count);
    std::ranges::generate(requests, make);
    return requests;
  }

 private:
  std::mt19937 random_{1};
  uint64_t sequence_ = 0;
  std::deque<std::vector<float>> points_;
  std::deque<std::vector<int32_t>> cells_;
};

TEST_P(VerbsTest, SixtyFourGridInsertsShareOneLaunchAndEachGetsWhatItWouldAlone) {
  Start();
  CreateGrids();
  std::vector<SendTo> inserts;
  for (int round = 0; round < 3; ++round) {
    inserts = Many(64, [&] { return RandomInsert(); });
    EXPECT_EQ(ExpectTheSameMergedAndAlone(inserts), 1);
  }
  const std::string before = host().Dump("merged").value();
  CutPowerAndStart();
  EXPECT_EQ(host().Dump("merged").value(), before);
  // These are repeats, which are answered from what was kept.
  EXPECT_EQ(ExpectTheSameMergedAndAlone(inserts), 0);
}

TEST_P(VerbsTest, AGridInsertThatIsRefusedHarmsNoneOfThoseMergedWithIt) {
  Start();
  CreateGrids(/*max_voxels=*/150);
  std::vector<SendTo> inserts = Many(5, [&] { return RandomInsert(); });
  const std::vector<float> stray = {3e9, 0, 0, 0, 0, 0};
  inserts.push_back(Sending(verbs::InsertPoints{TensorView::Of(stray, {1, 6})}));
  for (int i = 0; i < 20; ++i) inserts.push_back(RandomInsert());
  ExpectTheSameMergedAndAlone(inserts);
  EXPECT_THAT(inserts[5]("merged").get(), FailsWith(absl::StatusCode::kInvalidArgument, "point 0"));
  EXPECT_GT(SizeOf("merged"), 50);
}

TEST_P(VerbsTest, GridFindsAndErasesMerge) {
  Start();
  CreateGrids();
  ExpectTheSameMergedAndAlone(Many(8, [&] { return RandomInsert(); }));
  const std::function<SendTo()> kinds[] = {
      [&] { return Sending(verbs::FindVoxels{RandomPoints(Below(50))}); },
      [&] { return Sending(verbs::FindVoxels{RandomCells(Below(50)), /*is_cells=*/true}); },
      [&] { return Sending(verbs::EraseVoxels{RandomCells(Below(12))}); }};
  std::vector<SendTo> requests;
  for (const auto& kind : kinds) std::ranges::move(Many(10, kind), std::back_inserter(requests));
  const int64_t size_before = SizeOf("merged");
  EXPECT_EQ(ExpectTheSameMergedAndAlone(requests), 3);
  EXPECT_LT(SizeOf("merged"), size_before);
}

// Results of this size are not written straight to the host, but downloaded from a GPU.
TEST_P(VerbsTest, LargeGridRequestsGiveWhatTheirPartsDo) {
  Start();
  CreateGrids();
  const TensorView points = RandomPoints(12000);
  const auto part = [&](int64_t first, int64_t count) {
    return TensorView{{DType::kFloat32, {count, 6}}, points.data.subspan(first * 24, count * 24)};
  };
  ASSERT_OK(host().Send({"merged"}, verbs::InsertPoints{points, {.time = 1}}).get());
  for (int64_t first = 0; first < 12000; first += 500) {
    ASSERT_OK(host().Send({"alone"}, verbs::InsertPoints{part(first, 500), {.time = 1}}).get());
  }
  int64_t next = 0;
  const auto find = [&] { return Sending(verbs::FindVoxels{part(500 * next++, 500)}); };
  EXPECT_EQ(ExpectTheSameMergedAndAlone(Many(24, find)), 1);

  const auto last_distances = [&](const TensorView& queries) {
    const auto start = [&](auto done) {
      host().runtime().Submit({"merged"}, verbs::FindNearest{queries, 0.4}, done);
    };
    return Ask<verbs::VoxelBatchView>(start,
                                      [](const auto& found) {
                                        const std::string bytes =
                                            Tensor::CopyOf(*found.value().distances).data;
                                        return bytes.substr(bytes.size() - 100 * sizeof(double));
                                      })
        .get();
  };
  EXPECT_EQ(last_distances(points), last_distances(part(11900, 100)));
}

TEST_P(VerbsTest, RowReadsOfTheSameColumnsMerge) {
  Start();
  const std::vector<int64_t> numbers = {4, 0, 9, 2, -1, 2, 7, 1};
  const TensorView all = TensorView::Of(numbers);
  for (const char* name : {"merged", "alone"}) {
    Create(name, {{DType::kInt64}, {{"a", {DType::kInt64}}, {"b", {DType::kInt8, {3}}}}});
    ASSERT_OK(host().Send({name}, verbs::Insert{all, {{"a", all}}}).get());
  }
  std::vector<SendTo> reads;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const TensorView rows = TensorView::Of(std::span(numbers).subspan(i));
    reads.push_back(Sending(verbs::ReadRows{rows, {{i < 5 ? "a" : "b"}}}));
  }
  EXPECT_EQ(ExpectTheSameMergedAndAlone(reads), 2);
}

TEST_P(VerbsTest, SmallFindsMergeAndUseTheirReplyBuffersOnlyWhenAlone) {
  Start();
  const std::vector<int64_t> keys = {4, 0, 9, 2, -1, 3, 7, 1};
  for (const char* name : {"merged", "alone"}) {
    Create(name);
    ASSERT_OK(host().Send({name}, verbs::Insert{TensorView::Of(keys)}).get());
  }
  constexpr int64_t kBufferBytes = 4 * kArrayAlignment;
  std::vector<Buffer<std::byte>> buffers;
  const SendTo find = [&](const std::string& name) {
    buffers.push_back(device().Allocate(2 * kBufferBytes, MemoryKind::kPinned).value());
    const std::span<std::byte> whole(buffers.back().data(), 2 * kBufferBytes);
    std::ranges::fill(whole, std::byte{0});
    verbs::Envelope envelope{name};
    envelope.caller.reply_buffer.bytes =
        whole.subspan(-reinterpret_cast<uintptr_t>(whole.data()) % kArrayAlignment, kBufferBytes);
    return host().Send(envelope, verbs::Find{TensorView::Of(keys)});
  };
  EXPECT_EQ(ExpectTheSameMergedAndAlone({find, find, find}), 1);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const bool is_written =
        std::ranges::any_of(std::span(buffers[i].data(), 2 * kBufferBytes),
                            [](std::byte each) { return each != std::byte{0}; });
    EXPECT_EQ(is_written, i >= 3) << "for find " << i;
  }
}

TEST_P(VerbsTest, RequestsQueuedBehindAChangeOfDefinitionAreValidatedAgainAndRun) {
  Start();
  for (const char* name : {"merged", "alone"}) Create(name);
  const std::vector<int64_t> keys = {5, 6, 5};
  const verbs::Insert insert{TensorView::Of(keys)};
  ExpectTheSameMergedAndAlone({Sending(verbs::SetIndex{.index = IndexKind::kSlab}), Sending(insert),
                               Sending(insert), Sending(verbs::Find{insert.keys})});
  EXPECT_EQ(host().runtime().Describe("merged")->table.index, IndexKind::kSlab);
}

TEST_P(VerbsTest, ABadWriteIsRefusedAtOnceAndTakesNoPlaceInTheQueue) {
  Start();
  Create("t");
  const std::vector<float> not_keys(3);
  const std::promise<void> hold = host().Hold("t");
  std::future<Answer> answer = host().Send({"t", {7, 1}}, verbs::Insert{TensorView::Of(not_keys)});
  ASSERT_EQ(answer.wait_for(std::chrono::seconds(0)), std::future_status::ready);
  EXPECT_THAT(answer.get(), FailsWith(absl::StatusCode::kInvalidArgument, "keys: got float32"));
}

TEST_P(VerbsTest, ATableThatAppliesAnothersChangesHasTheSameRowsAfterEach) {
  Start();
  for (const IndexKind index : kIndexes) {
    for (const bool reuse_rows : {true, false}) {
      TableSpec spec{.key = {DType::kInt64},
                     .columns = {{"sum", {DType::kFloat32, {3}}}},
                     .index = index,
                     .max_rows = 70,
                     .reuse_rows = reuse_rows,
                     .when_full = reuse_rows ? WhenFull::kEvict : WhenFull::kRefuse};
      Create("leader", spec);
      spec.durability = Durability::kNone;
      Create("follower", spec);
      const auto changes = std::make_shared<Changes>();
      ASSERT_OK(host().Send({"leader"}, AddSink{.sink = changes}).get());

      RandomCalls calls(spec, 3, 120, 60);
      const Call everything = calls.FindEverything();
      const auto rows_of = [&](const std::string& name) {
        return host().Send(RequestFor(name, spec, everything)).get().value() +
               Text(host().runtime().Describe(name).value());
      };
      for (int step = 0; step < 60; ++step) {
        const int64_t end = host().runtime().Describe("leader")->end_row;
        const std::vector<int64_t> rows = {end + 1, end + 4};
        const verbs::ImportRows import{{TensorView::Of(rows), TensorView::Of(rows)}, end + 7};
        const Call call = calls.Next();
        std::future<Answer> done =
            step == 20       ? host().Send({"leader"}, verbs::Clear())
            : step == 40     ? host().Send({"leader"}, verbs::SetIndex{.index = IndexKind::kSlab})
            : step % 10 == 1 ? host().Send({"leader"}, import)
            : step % 10 == 7 ? host().Send({"leader"}, verbs::Shrink())
                             : host().Send(RequestFor("leader", spec, call));
        // A full table refuses some, which then changes nothing.
        done.wait();
        for (const std::string& payload : std::exchange(changes->payloads, {})) {
          ASSERT_OK(host().Send({"follower"}, Follow{.payload = BytesIn(payload)}).get());
        }
        ASSERT_EQ(rows_of("follower"), rows_of("leader")) << Name(index) << " at step " << step;
        const verbs::Find imported{import.records.keys};
        ASSERT_EQ(host().Send({"follower"}, imported).get(),
                  host().Send({"leader"}, imported).get());
      }
      EXPECT_GT(SizeOf("follower"), 0);
      EXPECT_EQ(host().runtime().Describe("follower")->table.index, IndexKind::kSlab);
      for (const char* name : {"leader", "follower"}) ASSERT_OK(host().Delete(name));
    }
  }
}

HASHERY_RUN_ON(VerbsTest, "cpu", "shuffled", "simulated_gpu", "cuda");

}  // namespace
}  // namespace hashery
