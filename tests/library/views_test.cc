#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "client/cpp/client.h"
#include "tests/client/server_process.h"
#include "tests/library/users_program.h"

namespace hashery::engine {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Ids = std::vector<int64_t>;

class ViewTest : public UsersProgram {
 protected:
  static constexpr int64_t kWidth = 136;

  void SetUp() override {
    UsersProgram::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    ASSERT_OK(server_.Start({{"--device", device_name()}}));
    ASSERT_OK_AND_ASSIGN(client_, Client::Connect(server_.address()));
  }

  const Client& client() const { return client_.value(); }
  ServerProcess& server() { return server_; }

  // Its keys count from 0, and hold their defaults.
  TableHandle Frozen(const std::string& name, int64_t keys) const {
    const TableSpec spec{.key = {DType::kInt64},
                         .columns = {{"embedding", {DType::kFloat32, {kWidth}}, NormalDefault()}},
                         .durability = Durability::kNone};
    TableHandle table = client().CreateTable(name, spec).value();
    Ids ids(keys);
    std::iota(ids.begin(), ids.end(), 0);
    EXPECT_EQ(table.Insert(ids).status(), absl::OkStatus());
    EXPECT_EQ(table.Freeze(), absl::OkStatus());
    return table;
  }

  Ids RowsIn(const TableView& view, const Ids& keys) {
    const std::span<int64_t> rows = Room<int64_t>(keys.size());
    EXPECT_EQ(view.Find({.keys = Upload(keys), .rows = rows}, stream()), absl::OkStatus());
    return Download(rows);
  }

 private:
  ServerProcess server_;
  std::optional<Client> client_;
};

std::vector<float> FloatsIn(const SharedTensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

TEST_P(ViewTest, FindsAndPoolsAsItsServerDoes) {
  // Large enough for its column to be pages of its own before it is mapped, in several pieces.
  const int64_t size = device().is_gpu() ? 150000 : 5000;
  const TableHandle table = Frozen("users", size);
  EXPECT_TRUE(table.description().frozen);
  ASSERT_OK_AND_ASSIGN(const TableView view, TableView::Map(table));
  EXPECT_EQ(view.Describe().value().size, size);
  EXPECT_EQ(view.Gpu().value(), device().is_gpu() ? 0 : -1);
  Ids keys(300);
  for (int64_t i = 0; int64_t& key : keys) key = i++ * size / 250;
  const std::span<float> values = Room<float>(keys.size() * kWidth);

  ASSERT_OK(view.Find({.keys = Upload(keys), .columns = {{"embedding", values}}}, stream()));
  EXPECT_EQ(Download(values), FloatsIn(*table.Find(keys).value().column("embedding")));
  ASSERT_OK(view.Pool({.keys = Upload(keys), .values = values}, stream()));
  EXPECT_EQ(Download(values), FloatsIn(table.Pool(keys).value().values));

  const Ids splits = {0, 3, 3, 300};
  const std::span<float> means = values.first(3 * kWidth);
  ASSERT_OK(view.Pool({.keys = Upload(keys),
                       .bags = {.row_splits = Upload(splits), .mode = PoolMode::kMean},
                       .values = means},
                      stream()));
  const PoolReply pooled =
      table.Pool(keys, {.row_splits = splits, .mode = PoolMode::kMean}).value();
  EXPECT_EQ(Download(means), FloatsIn(pooled.values));
}

TEST_P(ViewTest, RefusesWhatItCannotDo) {
  const TableHandle table = Frozen("users", 1);
  ASSERT_OK_AND_ASSIGN(const TableView view, TableView::Map(table));
  const std::span<int64_t> keys = Upload(Ids{0, 1});
  const std::span<float> values = Room<float>(2 * kWidth);
  EXPECT_THAT(view.Pool({.keys = keys, .insert = true, .values = values}),
              FailsWith(StatusCode::kInvalidArgument, "cannot add keys"));
  EXPECT_THAT(view.Pool({.keys = keys, .values = values.first(kWidth)}),
              FailsWith(StatusCode::kInvalidArgument, "values: got"));
  // A GPU cannot tell without a wait. Its steps must stay within the arrays all the same.
  const absl::Status pooled = view.Pool(
      {.keys = keys, .bags = {.row_splits = Upload(Ids{0, 1 << 30, 2})}, .values = values},
      stream());
  if (device().is_gpu()) {
    EXPECT_EQ(pooled, absl::OkStatus());
    EXPECT_THAT(Download(values), testing::Each(testing::IsNan()));
    const Ids on_host = {0};
    EXPECT_THAT(view.Find({.keys = on_host}),
                FailsWith(StatusCode::kInvalidArgument, "got host memory"));
  } else {
    EXPECT_THAT(pooled, FailsWith(StatusCode::kInvalidArgument, "row_splits"));
  }
  ASSERT_OK(table.Thaw());
  EXPECT_THAT(view.Refresh(), FailsWith(StatusCode::kFailedPrecondition, "not frozen"));
  EXPECT_THAT(RowsIn(view, {0, 1}), ElementsAre(0, -1));
  view.Close();
  EXPECT_THAT(view.Find({.keys = keys}), FailsWith(StatusCode::kFailedPrecondition, "closed"));
}

TEST_P(ViewTest, OutlivesAReplacementAndItsServer) {
  ASSERT_OK_AND_ASSIGN(const TableView view, TableView::Map(Frozen("users", 1)));
  EXPECT_FALSE(view.Refresh().value());
  ASSERT_OK(Frozen("next", 2).Rename("users", {.replace = true}));
  EXPECT_THAT(RowsIn(view, {0, 1}), ElementsAre(0, -1));
  {
    const std::jthread other([&] { EXPECT_TRUE(view.Refresh().value()); });
    for (int i = 0; i < 20; ++i) EXPECT_THAT(RowsIn(view, {0}), ElementsAre(0));
  }
  server().Kill();
  EXPECT_THAT(RowsIn(view, {0, 1}), ElementsAre(0, 1));
}

INSTANTIATE_TEST_SUITE_P(On, ViewTest, testing::Values("cpu", "cuda"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace hashery::engine
