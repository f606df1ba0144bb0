// Runs tests/golden/client-rules.txt, which the Python client's tests run too.
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

#include "client/cpp/calls/bags.h"
#include "client/cpp/calls/data_calls.h"
#include "client/cpp/calls/splitting.h"
#include "client/cpp/shards/routing.h"
#include "client/cpp/shards/sharded_bags.h"
#include "engine/core/internal/identity.h"
#include "tests/client/client_fixture.h"

namespace hashery {
namespace {

template <typename T>
T Next(std::istream& words) {
  T word{};
  EXPECT_TRUE(words >> word);
  return word;
}

void CheckSplit(std::istream& words) {
  const internal::CallSize size{Next<int64_t>(words), Next<int64_t>(words), Next<int64_t>(words),
                                Next<int64_t>(words), Next<int>(words)};
  const auto spread_part_bytes = Next<int64_t>(words);
  EXPECT_EQ(PartCount(size, spread_part_bytes), Next<int64_t>(words));
}

void CheckCut(std::istream& words) {
  const auto elements = Next<int64_t>(words);
  const auto parts = Next<int64_t>(words);
  int64_t start = 0;
  for (int64_t part = 0; part < parts; start += Next<int64_t>(words), ++part) {
    EXPECT_EQ(internal::PartStart(elements, parts, part), start);
  }
  EXPECT_EQ(internal::PartStart(elements, parts, parts), start);
}

void CheckRows(std::istream& words) {
  const int shards = Next<int>(words);
  Keys rows(Next<size_t>(words));
  std::vector<Keys> expected(shards);
  for (int64_t& row : rows) {
    row = Next<int64_t>(words);
    Keys& part = expected.at(Next<size_t>(words));
    part.push_back(Next<int64_t>(words));
  }
  internal::Workers workers;
  const TensorView whole = TensorView::Of(rows);
  const auto routing = internal::Routing::ByRow(whole, shards, workers);
  std::vector<Keys> parts(shards);
  std::vector<std::byte*> starts(shards);
  for (int shard = 0; shard < shards; ++shard) {
    parts[shard].resize(routing.LengthOf(shard));
    starts[shard] = reinterpret_cast<std::byte*>(parts[shard].data());
  }
  routing.SplitRows(whole.data.data(), starts);
  EXPECT_EQ(parts, expected);
}

void CheckShare(std::istream& words) {
  const auto total = Next<int64_t>(words);
  const int shards = Next<int>(words);
  for (int shard = 0; shard < shards; ++shard) {
    internal::Request request;
    request.operation.mutable_import_rows()->set_end_row(total);
    request.AimAt({shard, shards});
    EXPECT_EQ(request.end_row(), Next<int64_t>(words));
  }
}

void CheckBagCuts(std::istream& words) {
  const auto parts = Next<int64_t>(words);
  Keys splits(Next<size_t>(words) + 1);
  for (size_t i = 1; i < splits.size(); ++i) splits[i] = splits[i - 1] + Next<int64_t>(words);
  Keys cuts = {0};
  while (!words.eof()) cuts.push_back(cuts.back() + Next<int64_t>(words));
  EXPECT_EQ(internal::CutBetweenBags(splits, parts), cuts);
}

void CheckSums(std::istream& words) {
  const PoolMode mode = Next<std::string>(words) == "mean" ? PoolMode::kMean : PoolMode::kSum;
  Keys keys(Next<size_t>(words), 1);
  const DType dtype = ParseDType(Next<std::string>(words)).value();
  const std::vector<int> shards = Counting<int>(Next<int>(words));
  // One bag, with enough padding that every shard has a key of it.
  keys.resize(keys.size() + shards.size(), 0);
  internal::Workers workers;
  const Keys places = Counting(std::ssize(keys));
  const auto routing =
      internal::Routing::ByRow(TensorView::Of(places), static_cast<int>(shards.size()), workers);
  const internal::OpenedSession table({{.table = {.columns = {{"embedding", {dtype}}}}}},
                                      OnDataLoss::kIgnore);
  const Bags bag{.row_splits = Keys{0, std::ssize(keys)}, .mode = mode, .padding_key = Keys{0}};
  ASSERT_OK_AND_ASSIGN(internal::Request request, PoolCall(table, keys, bag, {}).request);
  ASSERT_OK_AND_ASSIGN(const auto bags,
                       internal::ShardedBags::Split(request, routing, table.table()));

  std::vector<float> sums(shards.size());
  std::vector<internal::Answer> answers(shards.size());
  for (const int shard : shards) {
    sums[shard] = Next<float>(words);
    answers[shard].tensors = {{{DType::kFloat32, {1}}, std::as_bytes(std::span(&sums[shard], 1))}};
  }
  const auto pool = std::make_shared<internal::BufferPool>(0);
  ASSERT_OK_AND_ASSIGN(const SharedTensor total, bags.Join(answers, shards, table.table(), *pool));
  ASSERT_EQ(total.type, (TensorType{dtype, {1}}));
  uint32_t bits = 0;
  std::memcpy(&bits, total.data.data(), total.data.size());
  EXPECT_EQ(bits, Next<uint32_t>(words >> std::hex));
}

absl::Status FailureNamed(const std::string& name) {
  if (name == "LOST_WRITES") return LossOfWrites("the session has lost writes");
  for (int number = 1; number <= static_cast<int>(StatusCode::kUnauthenticated); ++number) {
    const auto code = static_cast<StatusCode>(number);
    if (absl::StatusCodeToString(code) == name) return {code, "failed"};
  }
  ADD_FAILURE() << "no such status code";
  return absl::OkStatus();
}

void CheckRetry(std::istream& words) {
  v1::CallTraits::Effect effect{};
  ASSERT_TRUE(v1::CallTraits::Effect_Parse(Next<std::string>(words), &effect));
  const int failing_attempt = Next<std::string>(words) == "first" ? 1 : 2;
  absl::Status failure = FailureNamed(Next<std::string>(words));
  const bool goes_again = Next<std::string>(words) == "again";
  const bool is_unknown = Next<std::string>(words) == "unknown";

  int attempts = 0;
  const auto attempt = [&](internal::Timeout) {
    if (++attempts == failing_attempt) return failure;
    return attempts < failing_attempt ? absl::UnavailableError("gone") : absl::OkStatus();
  };
  const internal::Retrier retrier("host:1", {}, [](milliseconds) {});
  const absl::Status status =
      effect == v1::CallTraits::WRITE_ONCE
          ? retrier.RunOnce([](internal::Timeout) { return absl::OkStatus(); }, attempt)
          : retrier.Run(internal::EffectOf(effect), attempt);
  EXPECT_EQ(attempts, failing_attempt + (goes_again ? 1 : 0));
  // For a call that went again: the error if there had been no time for that.
  const absl::Status error =
      goes_again ? retrier.Explain(internal::EffectOf(effect), failure, failing_attempt > 1)
                 : status;
  EXPECT_EQ(error.code(), failure.code());
  EXPECT_EQ(internal::IsOutcomeUnknown(error), is_unknown);
}

TEST(SharedRulesTest, ClientSplitsRoutesAndRetriesAsEveryLineSays) {
  const std::map<std::string, void (*)(std::istream&)> checks = {
      {"split", CheckSplit}, {"cut", CheckCut},      {"rows", CheckRows}, {"share", CheckShare},
      {"retry", CheckRetry}, {"bags", CheckBagCuts}, {"sums", CheckSums}};
  std::map<std::string, int> lines_by_kind;
  std::ifstream file(HASHERY_GOLDEN_DIR "/client-rules.txt");
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    SCOPED_TRACE(line);
    std::istringstream words(line);
    const auto kind = Next<std::string>(words);
    ASSERT_TRUE(checks.contains(kind));
    checks.at(kind)(words);
    EXPECT_TRUE(words.eof());
    ++lines_by_kind[kind];
  }
  EXPECT_EQ(lines_by_kind.size(), checks.size());
}

}  // namespace
}  // namespace hashery
