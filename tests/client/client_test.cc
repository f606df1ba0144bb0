#include "client/cpp/client.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <numeric>
#include <set>
#include <thread>

#include "absl/strings/strip.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Keys = std::vector<int64_t>;

template <typename T>
std::vector<T> Values(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

// Each test has a hasheryd of its own, with a table "users".
class ClientTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(StartServer());
    ASSERT_OK_AND_ASSIGN(client_, Client::Connect(address_));
    ASSERT_OK_AND_ASSIGN(users_, client_->CreateTable("users", spec_));
  }
  void TearDown() override { StopServer(); }

  void StartServer() {
    const char* folder = std::getenv("HASHERY_BIN_DIR");
    std::vector<std::string> words = {
        absl::StrCat(folder != nullptr ? folder : HASHERY_BUILD_BIN_DIR, "/hasheryd"),
        "--listen",
        "127.0.0.1:0",
        "--device",
        "cpu",
        "--max-message-size",
        "32MiB"};
    std::vector<char*> arguments(words.size() + 1);
    for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const int error =
        posix_spawn(&server_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    std::string line;
    for (char c = 0; read(ends[0], &c, 1) == 1 && c != '\n';) line += c;
    close(ends[0]);
    ASSERT_EQ(error, 0) << "cannot run " << words[0];
    ASSERT_THAT(line, ::testing::StartsWith("listening on "));
    address_ = std::string(absl::StripPrefix(line, "listening on "));
  }

  void StopServer() {
    if (server_ <= 0) return;
    kill(server_, SIGKILL);
    waitpid(std::exchange(server_, 0), nullptr, 0);
  }

  const TableSpec spec_{.key = {DType::kInt64}, .columns = {{"score", {DType::kFloat32}}}};
  pid_t server_ = 0;
  std::string address_;
  std::optional<Client> client_;
  std::optional<TableHandle> users_;
};

TEST_F(ClientTest, KeysAreInsertedFoundAndErased) {
  const Keys keys = {5, 9, 5};
  const std::vector<float> scores = {1, 2, 3};
  ASSERT_OK_AND_ASSIGN(const InsertReply done,
                       users_->Insert(TensorView::Of(keys), {{"score", TensorView::Of(scores)}},
                                      {.on_conflict = OnConflict::kReplace}));
  EXPECT_THAT(Values<int64_t>(done.rows), ElementsAre(0, 1, 0));
  EXPECT_THAT(Values<bool>(done.inserted), ElementsAre(true, true, false));

  ASSERT_OK_AND_ASSIGN(const EraseReply gone, users_->Erase(TensorView::Of(Keys{9, 8})));
  EXPECT_THAT(Values<bool>(gone.erased), ElementsAre(true, false));
  ASSERT_OK_AND_ASSIGN(const FindReply got, users_->Find(TensorView::Of(Keys{5, 9})));
  EXPECT_TRUE(got.found(0));
  EXPECT_FALSE(got.found(1));
  ASSERT_NE(got.column("score"), nullptr);
  EXPECT_THAT(Values<float>(*got.column("score")), ElementsAre(3, 0));
  EXPECT_EQ(users_->Size().value(), 1);

  ASSERT_OK_AND_ASSIGN(const FindReply rows_only,
                       users_->Find(TensorView::Of(keys), {.columns = std::vector<std::string>()}));
  EXPECT_EQ(rows_only.column("score"), nullptr);
}

TEST_F(ClientTest, SessionsAreOpenedListedClearedAndDeleted) {
  EXPECT_THAT(client_->CreateTable("users", spec_), FailsWith(StatusCode::kAlreadyExists, "users"));
  ASSERT_OK(client_->CreateTable("users", spec_, {.exist_ok = true}));
  ASSERT_OK_AND_ASSIGN(const TableHandle opened, client_->OpenTable("users"));
  EXPECT_TRUE(opened.spec().HasSchemaOf(spec_));
  ASSERT_OK(opened.Insert(TensorView::Of(Keys{1, 2})));
  EXPECT_EQ(client_->List().value().at(0).size, 2);
  ASSERT_OK(client_->Clear("users"));
  EXPECT_EQ(client_->Describe("users").value().size, 0);
  ASSERT_OK(client_->Delete("users"));
  EXPECT_EQ(client_->Info().value().sessions, 0);
  EXPECT_THAT(opened.Size(), FailsWith(StatusCode::kNotFound, "users"));
  EXPECT_THAT(client_->OpenTable("\xff"), FailsWith(StatusCode::kInvalidArgument, "session name"));
}

TEST_F(ClientTest, InsertReturnsColumnsAndEvictedRowsAndCanSkipAbsentKeys) {
  TableSpec spec = spec_;
  spec.max_rows = 1;
  spec.when_full = WhenFull::kEvict;
  ASSERT_OK_AND_ASSIGN(const TableHandle cache, client_->CreateTable("cache", spec));
  ASSERT_OK(cache.Insert(TensorView::Of(Keys{5}), {{"score", TensorView::Of(std::vector{2.F})}}));
  ASSERT_OK_AND_ASSIGN(const InsertReply skipped,
                       cache.Insert(TensorView::Of(Keys{5, 6}), {},
                                    {.on_missing = OnMissing::kSkip, .return_columns = {"score"}}));
  EXPECT_THAT(Values<int64_t>(skipped.rows), ElementsAre(0, -1));
  EXPECT_THAT(Values<float>(skipped.columns.at(0).values), ElementsAre(2, 0));
  EXPECT_FALSE(skipped.evicted.has_value());

  ASSERT_OK_AND_ASSIGN(const InsertReply done,
                       cache.Insert(TensorView::Of(Keys{7}), {}, {.return_evicted = true}));
  EXPECT_THAT(Values<int64_t>(done.evicted.value().keys), ElementsAre(5));
  EXPECT_THAT(Values<float>(done.evicted.value().columns.at(0).values), ElementsAre(2));
}

TEST_F(ClientTest, ScannedPagesAreImportedAtTheirRowsAndPublishedByRename) {
  ASSERT_OK(users_->Insert(TensorView::Of(Keys{10, 11, 12, 13})));
  ASSERT_OK(users_->Erase(TensorView::Of(Keys{11})));
  ASSERT_OK_AND_ASSIGN(const TableHandle copy, client_->CreateTable("copy", spec_));
  ASSERT_OK_AND_ASSIGN(ScanReader scan, users_->Scan({.page_rows = 2}));
  for (;;) {
    ASSERT_OK_AND_ASSIGN(const auto page, scan.Next());
    if (!page) break;
    EXPECT_LE(page->rows.length(), 2);
    ASSERT_OK(copy.ImportRows(page->view(),
                              {.end_row = page->keys.values<int64_t>().back() == 13 ? 9 : 0}));
  }
  EXPECT_FALSE(scan.Next().value().has_value());

  EXPECT_THAT(client_->Rename("copy", "users"), FailsWith(StatusCode::kAlreadyExists, "users"));
  ASSERT_OK(client_->Rename("copy", "users", {.replace = true}));
  ASSERT_OK_AND_ASSIGN(const RowsReply read, users_->ReadRows(TensorView::Of(Keys{3, 1, 0})));
  EXPECT_THAT(Values<int64_t>(read.rows), ElementsAre(3, -1, 0));
  EXPECT_THAT(Values<int64_t>(read.keys), ElementsAre(13, 0, 10));
  EXPECT_EQ(users_->Stats().value().end_row, 9);
}

TEST_F(ClientTest, ScanOutlivesItsClientAndIsCancelledWhenDropped) {
  Keys keys(1'000'000);
  std::iota(keys.begin(), keys.end(), 0);
  ASSERT_OK(users_->Insert(TensorView::Of(keys)));
  EXPECT_THAT(users_->Scan({.columns = std::vector<std::string>{"none"}}).value().Next(),
              FailsWith(StatusCode::kInvalidArgument, "none"));
  ASSERT_OK_AND_ASSIGN(ScanReader scan, users_->Scan({.page_rows = 1}));
  client_.reset();
  users_.reset();
  EXPECT_THAT(Values<int64_t>(scan.Next().value().value().keys), ElementsAre(0));
}

TEST_F(ClientTest, FindManyAnswersEachLookupInOrder) {
  ASSERT_OK_AND_ASSIGN(const TableHandle items, client_->CreateTable("items", {}));
  const Keys keys = {5, 9};
  ASSERT_OK(items.Insert(TensorView::Of(Keys{9})));
  ASSERT_OK_AND_ASSIGN(const auto got, client_->FindMany({{"items", TensorView::Of(keys)},
                                                          {"users", TensorView::Of(keys)}}));
  EXPECT_THAT(Values<int64_t>(got.at(0).rows), ElementsAre(-1, 0));
  EXPECT_NE(got.at(1).column("score"), nullptr);
}

TEST_F(ClientTest, CopiesOfAHandleOutliveTheClientAndShareATableAcrossThreads) {
  client_.reset();
  std::vector<Keys> rows(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(rows.size());
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      threads.emplace_back([&rows, i, table = *users_] {
        rows[i] = Values<int64_t>(table.Insert(TensorView::Of(Keys{-1, i})).value().rows);
      });
    }
  }
  std::set<int64_t> distinct;
  for (const Keys& pair : rows) distinct.insert(pair.begin(), pair.end());
  EXPECT_THAT(distinct, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8));
}

TEST_F(ClientTest, VoxelizeTakesOneSizeForThreeAxesAndKeepsEmptyBatchItems) {
  const std::vector<float> points = {1.5, 0.5, 0.5, 0.5, 1.5, 0.5};
  ASSERT_OK_AND_ASSIGN(
      const VoxelizeReply reply,
      client_->Voxelize(TensorView::Of(points, {2, 3}), {.voxel_size = {1}}, Keys{0, 1, 1, 2}));
  EXPECT_THAT(Values<int32_t>(reply.voxel_coords), ElementsAre(1, 0, 0, 0, 1, 0));
  EXPECT_THAT(Values<int64_t>(reply.batch_splits), ElementsAre(0, 1, 1, 2));
  EXPECT_THAT(reply.grid_shape, ElementsAre(2, 2, 1));
}

TEST_F(ClientTest, MessagesPassGrpcsDefaultLimitAndStopAtTheServers) {
  Keys keys(1'000'000);
  std::iota(keys.begin(), keys.end(), 0);
  ASSERT_OK_AND_ASSIGN(const InsertReply done, users_->Insert(TensorView::Of(keys)));
  EXPECT_TRUE(Values<int64_t>(done.rows) == keys);
  keys.resize(5'000'000);
  EXPECT_THAT(users_->Insert(TensorView::Of(keys)),
              FailsWith(StatusCode::kResourceExhausted, "--max-message-size limit of 32.0 MiB"));
}

TEST_F(ClientTest, RequestOverTwoGibibytesIsRefusedWithoutBeingRead) {
  constexpr int64_t kBytes = int64_t{3} << 30;
  void* unreadable = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(unreadable, MAP_FAILED);
  const TensorView huge{{DType::kInt64, {kBytes / 8}},
                        {static_cast<const std::byte*>(unreadable), kBytes}};
  const auto refused = FailsWith(StatusCode::kResourceExhausted, "3.0 GiB");
  EXPECT_THAT(users_->Find(huge), refused);
  EXPECT_THAT(users_->Insert(TensorView::Of(Keys{1}), {{"score", huge}}), refused);
  EXPECT_THAT(client_->Voxelize(huge, {.voxel_size = {1}}), refused);
  munmap(unreadable, kBytes);
}

TEST_F(ClientTest, CallToAServerThatHangsTimesOut) {
  const std::chrono::milliseconds brief(300);
  ASSERT_OK_AND_ASSIGN(const Client impatient, Client::Connect(address_, {.timeout = brief}));
  ASSERT_OK_AND_ASSIGN(const TableHandle users, impatient.OpenTable("users"));
  kill(server_, SIGSTOP);
  ASSERT_EQ(waitpid(server_, nullptr, WUNTRACED), server_);
  EXPECT_THAT(impatient.Info(), FailsWith(StatusCode::kDeadlineExceeded, "within 300 ms"));
  EXPECT_THAT(users.Scan().value().Next(), FailsWith(StatusCode::kDeadlineExceeded, "300 ms"));
  EXPECT_THAT(Client::Connect(address_, {.connect_timeout = brief}),
              FailsWith(StatusCode::kUnavailable, address_));
}

TEST_F(ClientTest, ServerThatIsGoneIsReportedByAddress) {
  StopServer();
  EXPECT_THAT(Client::Connect(address_), FailsWith(StatusCode::kUnavailable, address_));
  EXPECT_THAT(users_->Size(), FailsWith(StatusCode::kUnavailable, address_));
}

TEST_F(ClientTest, IllFormedAddressIsRefused) {
  for (const std::string& address : std::vector<std::string>{"", "unix:", "http://" + address_}) {
    EXPECT_THAT(Client::Connect(address), FailsWith(StatusCode::kInvalidArgument, "HOST:PORT"));
  }
}

}  // namespace
}  // namespace hashery
