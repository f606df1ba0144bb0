#include <atomic>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "engine/verbs/table/apply_changes.h"
#include "engine/verbs/table/read_changes.h"
#include "tests/engine/support/restarting_host.h"

namespace hashery {
namespace {

using KeyList = std::vector<int64_t>;
using ValuesByKey = std::map<int64_t, int64_t>;

struct Delta {
  void ApplyTo(ValuesByKey& copy) const {
    for (const int64_t key : erased) copy.erase(key);
    for (const auto& [key, value] : written) copy[key] = value;
  }

  ValuesByKey written;
  std::set<int64_t> erased;
  verbs::ChangeProgress progress;
};

// Of tables whose key is int64, as is their column "v".
class ChangesTest : public RestartingHost {
 protected:
  static TableSpec Tracked(Durability durability = Durability::kSync) {
    return {.key = {DType::kInt64},
            .columns = {{"v", {DType::kInt64}}},
            .durability = durability,
            .track_changes = true};
  }

  absl::Status ReadPage(const std::string& name, const verbs::ChangeQuery& query, Delta& delta) {
    using Page = verbs::ReadChanges::Result;
    const verbs::ReadChanges verb{query, std::vector<std::string>{"v"}};
    const auto take = [&](const absl::StatusOr<Page>& page) {
      if (!page.ok()) return page.status();
      for (int64_t i = 0; i < page->erased.length(); ++i) {
        delta.erased.insert(NumberAt<int64_t>(page->erased.data, i));
      }
      for (int64_t i = 0; i < page->written.keys.length(); ++i) {
        delta.written[NumberAt<int64_t>(page->written.keys.data, i)] =
            NumberAt<int64_t>(page->written.columns[0].values.data, i);
      }
      delta.progress = page->progress;
      return absl::OkStatus();
    };
    return Ask<Page>([&](auto done) { host().runtime().Submit({name}, verb, done); }, take).get();
  }

  absl::StatusOr<Delta> Read(const std::string& name, const std::string& since = "",
                             int64_t page_rows = 0) {
    Delta delta;
    do {
      HASHERY_RETURN_IF_ERROR(ReadPage(name, {since, delta.progress.cursor, page_rows}, delta));
    } while (!delta.progress.cursor.empty());
    return delta;
  }

  std::string Version(const std::string& name) { return Read(name)->progress.version; }

  Answer Write(const std::string& name, const KeyList& keys, int64_t value,
               OnConflict rule = OnConflict::kReplace) {
    const KeyList values(keys.size(), value);
    return host()
        .Send({Verb::kInsert, name, TensorView::Of(keys), {{"v", TensorView::Of(values)}}, rule})
        .get();
  }

  Answer Apply(const std::string& name, const KeyList& keys, const KeyList& erased,
               const std::string& version, const std::string& base = "") {
    const verbs::ApplyChanges apply{
        TensorView::Of(keys), {{"v", TensorView::Of(keys)}}, TensorView::Of(erased), version, base};
    return host().Send({name}, apply).get();
  }

  KeyList RandomKeys() {
    KeyList keys(random_() % 20);
    for (int64_t& key : keys) key = static_cast<int64_t>(random_() % 90);
    return keys;
  }

  // Snapshots start by themselves every few writes, and have many pages.
  static RuntimeOptions Eager() { return {.snapshot_slack_bytes = 0, .snapshot_page_bytes = 200}; }

  void ExpectExactDeltas(const TableSpec& spec);

  std::mt19937 random_{1};
};

// Each step writes a value of its own, so the rows tell which keys it has written.
void ChangesTest::ExpectExactDeltas(const TableSpec& spec) {
  struct Moment {
    std::string version;
    ValuesByKey rows;
    std::set<int64_t> erased_since;
  };
  Start(Eager());
  Create("t", spec);
  std::vector<Moment> moments = {{Version("t")}};
  for (int64_t step = 1; step <= 70; ++step) {
    const int64_t end = host().runtime().Describe("t")->end_row;
    const KeyList row = {end + 2};
    const KeyList new_key = {1000 + step};
    const KeyList value = {step};
    const verbs::ImportRows import{
        {TensorView::Of(row), TensorView::Of(new_key), {{"v", TensorView::Of(value)}}}, end + 4};
    const uint64_t choice = random_() % 12;
    if (choice < 3) {
      ASSERT_OK(Write("t", RandomKeys(), step));
    }
    if (choice == 3 || choice == 4) {
      ASSERT_OK(Write("t", RandomKeys(), step, OnConflict::kKeep));
    }
    if (choice == 5 || choice == 6) {
      ASSERT_OK(Send(Verb::kErase, "t", RandomKeys()).get());
    }
    if (choice == 7) host().Send({"t"}, import).get().IgnoreError();
    if (choice == 8) {
      ASSERT_OK(host().Send({"t"}, verbs::Shrink()).get());
    }
    if (choice == 9 && !host().Send({"t"}, verbs::DropColumn{.column = "w"}).get().ok()) {
      ASSERT_OK(host().Send({"t"}, verbs::AddColumn{.column = {"w", {DType::kInt8}}}).get());
    }
    if (choice == 10) {
      ASSERT_OK(host().Snapshot("t"));
    }
    if (choice == 11) HasLog(spec.durability) ? CutPowerAndStart(Eager()) : Start(Eager());

    ASSERT_OK_AND_ASSIGN(const Delta now, Read("t"));
    ASSERT_EQ(std::ssize(now.written), SizeOf("t"));
    for (const auto& [key, ignored] : moments.back().rows) {
      if (now.written.contains(key)) continue;
      for (Moment& moment : moments) moment.erased_since.insert(key);
    }
    for (const size_t at : {moments.size() - 1, static_cast<size_t>(random_() % moments.size())}) {
      Delta expected{now.written, moments[at].erased_since};
      std::erase_if(expected.written,
                    [&](const auto& each) { return each.second <= static_cast<int64_t>(at); });
      std::erase_if(expected.erased, [&](int64_t key) { return now.written.contains(key); });
      ASSERT_OK_AND_ASSIGN(const Delta delta, Read("t", moments[at].version, step % 3 * 7));
      ASSERT_EQ(delta.written, expected.written) << "from step " << at << " to " << step;
      ASSERT_EQ(delta.erased, expected.erased) << "from step " << at << " to " << step;
      ASSERT_EQ(delta.progress.version, now.progress.version);
    }
    moments.push_back({now.progress.version, now.written});
  }
}

TEST_P(ChangesTest, DeltaIsExactlyWhatChangedThroughPowerCuts) { ExpectExactDeltas(Tracked()); }

TEST_P(ChangesTest, DeltaHasTheEvictedKeysWithoutALog) {
  TableSpec spec = Tracked(Durability::kSnapshot);
  spec.max_rows = 30;
  spec.when_full = WhenFull::kEvict;
  ExpectExactDeltas(spec);
}

TEST_P(ChangesTest, WritesBetweenPagesAreInTheNextDelta) {
  Start();
  Create("t", Tracked(Durability::kNone));
  ValuesByKey copy;
  std::string version;
  for (int64_t round = 1; round <= 12; ++round) {
    std::string cursor;
    Delta page;
    do {
      page = {};
      ASSERT_OK(ReadPage("t", {version, cursor, 9}, page));
      page.ApplyTo(copy);
      cursor = page.progress.cursor;
      ASSERT_OK(Send(Verb::kErase, "t", RandomKeys()).get());
      ASSERT_OK(Write("t", RandomKeys(), static_cast<int64_t>(random_())));
    } while (!cursor.empty());
    version = page.progress.version;
  }
  Read("t", version)->ApplyTo(copy);
  EXPECT_EQ(copy, Read("t")->written);
}

TEST_P(ChangesTest, VersionIsRefusedOnceAWriteThatItsPagesShowedIsLost) {
  Start();
  Create("t", Tracked(Durability::kSnapshot));
  ASSERT_OK(Write("t", {1, 2}, 5));
  ASSERT_OK(host().Snapshot("t"));
  Delta delta;
  ASSERT_OK(ReadPage("t", {.page_rows = 1}, delta));
  const std::string saved = delta.progress.version;
  ASSERT_OK(Write("t", {2}, 6));
  ASSERT_OK(ReadPage("t", {"", delta.progress.cursor, 1}, delta));
  ASSERT_EQ(delta.written, (ValuesByKey{{1, 5}, {2, 6}}));

  CutPowerAndStart();
  EXPECT_THAT(Read("t", delta.progress.version),
              FailsWith(absl::StatusCode::kOutOfRange, "start again"));
  EXPECT_EQ(Read("t", saved)->written, ValuesByKey());
}

TEST_P(ChangesTest, ApplyingChangesWithoutMemoryChangesNothing) {
  Start();
  Create("t", Tracked());
  ASSERT_OK(Apply("t", {1, 2, 3}, {}, "first"));
  const std::string before = Version("t");
  KeyList many(300);
  std::iota(many.begin(), many.end(), 3);
  for (int fails_at = 1;; ++fails_at) {
    std::atomic<int> asked = 0;
    device().budget().InjectFaults([&] { return ++asked >= fails_at; });
    const Answer applied = Apply("t", many, {1, 3, 1, -5}, "second", "first");
    device().budget().InjectFaults(nullptr);
    if (applied.ok()) break;
    ASSERT_EQ(applied.status().code(), absl::StatusCode::kResourceExhausted);
    ASSERT_EQ(Read("t")->written, (ValuesByKey{{1, 1}, {2, 2}, {3, 3}}));
  }
  CutPowerAndStart();
  EXPECT_EQ(SizeOf("t"), 301);
  EXPECT_EQ(Read("t", before)->erased, std::set<int64_t>{1});
  EXPECT_EQ(host().runtime().Describe("t")->source_version, "second");
  EXPECT_THAT(Apply("t", {}, {2}, "third", "first"),
              FailsWith(absl::StatusCode::kOutOfRange, "not a copy of version"));
  ASSERT_OK(Write("t", {2}, 9));
  EXPECT_EQ(host().runtime().Describe("t")->source_version, "");
}

HASHERY_RUN_ON(ChangesTest, "shuffled", "simulated_gpu", "cuda");

TEST(ChangeHistoryTest, ForgetsTheOldestErasedKeysToStayInItsMemory) {
  const std::string keys(ChangeHistory::kLeastBytes / 5, 'k');
  const auto kept_of_twenty = [&](int64_t end_row) {
    ChangeHistory history(1);
    for (int64_t version = 1; version <= 20; ++version) {
      EXPECT_EQ(history.Add({ChangeNote::Kind::kErased, version, BytesIn(keys)}, end_row),
                absl::OkStatus());
    }
    EXPECT_LE(history.bytes(), std::max(ChangeHistory::kLeastBytes, end_row));
    return 20 - history.oldest_version();
  };
  EXPECT_EQ(kept_of_twenty(0), 4);
  EXPECT_EQ(kept_of_twenty(2 * ChangeHistory::kLeastBytes), 9);
}

}  // namespace
}  // namespace hashery
