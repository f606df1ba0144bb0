#include <sys/wait.h>

#include <algorithm>

#include "tests/client/client_fixture.h"
#include "tests/client/lossy_relay.h"

namespace hashery {
namespace {

constexpr int64_t kStagedKeys = 50'000;

// Runs `check` in a forked child, and says whether it held there.
template <typename Check>
bool HoldsInChild(Check check) {
  const pid_t child = fork();
  if (child == 0) _exit(check() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

class SameHostTest : public ServerTest {
 protected:
  // Starts with "users" holding the keys from 0 up, each at the row of its number.
  void StartFilled(const ConnectOptions& options = {}, const ServerProcess::Flags& flags = {}) {
    ASSERT_NO_FATAL_FAILURE(Start(options, flags));
    ASSERT_OK(users_->Insert(keys_));
  }
  bool FindsEveryKey() const {
    const absl::StatusOr<FindReply> got = users_->Find(keys_);
    return got.ok() && Values<int64_t>(got->rows) == keys_;
  }

  const Keys keys_ = Counting(kStagedKeys);
};

TEST_F(SameHostTest, ChannelIsTakenByDefaultAndAgainAfterARestart) {
  ASSERT_NO_FATAL_FAILURE(StartFilled({.retry_time = {}}));
  EXPECT_EQ(client_->transport(), TransportKind::kSameHost);
  server_.Kill();
  ASSERT_OK(server_.Start({{"--same-host-socket", "off"}}));
  EXPECT_TRUE(ComesTrue([&] { return FindsEveryKey(); }));
  EXPECT_EQ(client_->transport(), TransportKind::kGrpc);
  EXPECT_THAT(Client::Connect(address_, {.transport = TransportKind::kSameHost}),
              FailsWith(StatusCode::kFailedPrecondition, "--same-host-socket is off"));

  server_.Kill();
  EXPECT_FALSE(FindsEveryKey());
  ASSERT_OK(server_.Start());
  EXPECT_TRUE(ComesTrue([&] { return FindsEveryKey(); }));
  EXPECT_EQ(client_->transport(), TransportKind::kSameHost);
}

TEST_F(SameHostTest, ClientThatCannotReachTheSocketStaysOnGrpc) {
  const std::string path = server_.PathOf("channel");
  ASSERT_OK(server_.Start({{"--same-host-socket", path}}));
  ASSERT_TRUE(std::filesystem::remove(path));
  EXPECT_EQ(Client::Connect(address_).value().transport(), TransportKind::kGrpc);
  EXPECT_THAT(Client::Connect(address_, {.transport = TransportKind::kSameHost}),
              FailsWith(StatusCode::kFailedPrecondition, "No such file"));
}

TEST_F(SameHostTest, ListenerThatCannotProveToBeTheServerIsNotUsed) {
  const std::string path = server_.PathOf("channel");
  ASSERT_OK(server_.Start({{"--same-host-socket", path}}));
  std::filesystem::rename(path, path + ".real");
  LossyRelay impostor(path, path + ".real", LossyRelay::Protocol::kSameHost);
  // A challenge holds the length 16. The reply is an empty message, which refuses nothing.
  impostor.ReplaceReplyTo("\x10", std::string(4, 0));
  EXPECT_THAT(Client::Connect(address_, {.transport = TransportKind::kSameHost}),
              FailsWith(StatusCode::kFailedPrecondition, "is not the server"));
}

TEST_F(SameHostTest, WarmCallsTakeNoNewBuffersAndAClosedClientLeavesNone) {
  ASSERT_NO_FATAL_FAILURE(StartFilled());
  EXPECT_TRUE(FindsEveryKey());
  const Usage warm = UsageNow();
  EXPECT_GT(warm.buffers, 0);
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(FindsEveryKey());
  EXPECT_EQ(UsageNow().buffer_bytes, warm.buffer_bytes);
  EXPECT_EQ(UsageNow().sockets, 1);

  users_.reset();
  ASSERT_OK_AND_ASSIGN(client_, Client::Connect(address_, {.transport = TransportKind::kGrpc}));
  EXPECT_TRUE(ComesTrue([&] { return UsageNow().buffers + UsageNow().sockets == 0; }));
}

TEST_F(SameHostTest, SmallCallsTakeBuffersOnceThereHaveBeenMany) {
  ASSERT_NO_FATAL_FAILURE(Start({}));
  ASSERT_OK(users_->Insert(Counting(1000)));
  EXPECT_EQ(UsageNow().buffers, 0);
  for (int first = 0; first < 200; ++first) {
    const Keys keys = Counting(800, first);
    ASSERT_OK_AND_ASSIGN(const FindReply got, users_->Find(keys));
    ASSERT_TRUE(Values<int64_t>(got.rows) == keys) << "from " << first;
  }
  EXPECT_EQ(UsageNow().buffers, 2);
}

TEST_F(SameHostTest, AllocatedTensorIsReadInPlaceAndAReplyHoldsItsBuffer) {
  // With nothing kept idle, the server's count shows every buffer that is in use.
  ASSERT_NO_FATAL_FAILURE(StartFilled({.max_idle_bytes = 0}, {{"--max-buffers", "2"}}));
  EXPECT_EQ(UsageNow().buffers, 0);
  ASSERT_OK_AND_ASSIGN(const StagingTensor staged,
                       client_->Allocate({DType::kInt64, {kStagedKeys}}));
  std::ranges::copy(keys_, staged.values<int64_t>().begin());
  {
    ASSERT_OK_AND_ASSIGN(const FindReply got, users_->Find(staged.values<int64_t>().subspan(7)));
    EXPECT_TRUE(Values<int64_t>(got.rows) == Counting(kStagedKeys - 7, 7));
    EXPECT_EQ(UsageNow().buffers, 2);
  }
  EXPECT_EQ(UsageNow().buffers, 1);

  // What the server reads is the memory as it is then, and not a copy from when the call began.
  server_.Freeze();
  auto erased = users_->EraseAsync(staged.values<int64_t>().first(10'000));
  EXPECT_FALSE(erased.WaitFor(milliseconds(100)));
  staged.values<int64_t>()[0] = -1;
  server_.Thaw();
  EXPECT_FALSE(erased.Get().value().erased.values<bool>()[0]);
}

TEST_F(SameHostTest, CallsGoOnWhenBuffersAndSocketsAreRefused) {
  ASSERT_NO_FATAL_FAILURE(StartFilled({}, {{"--max-buffers", "1"}, {"--max-sockets", "1"}}));
  ASSERT_OK_AND_ASSIGN(const FindReply holds_the_buffer, users_->Find(keys_));
  EXPECT_TRUE(FindsEveryKey());
  ASSERT_OK_AND_ASSIGN(const StagingTensor plain,
                       client_->Allocate({DType::kInt64, {kStagedKeys}}));
  std::ranges::copy(keys_, plain.values<int64_t>().begin());
  EXPECT_TRUE(Values<int64_t>(users_->Find(plain).value().rows) == keys_);

  ASSERT_OK_AND_ASSIGN(ScanReader holds_the_socket, users_->Scan({.page_rows = 1}));
  EXPECT_TRUE(FindsEveryKey());
  EXPECT_EQ(UsageNow().sockets, 1);
  EXPECT_EQ(Client::Connect(address_).value().transport(), TransportKind::kGrpc);
  EXPECT_THAT(Client::Connect(address_, {.transport = TransportKind::kSameHost}),
              FailsWith(StatusCode::kResourceExhausted, "--max-sockets"));
}

TEST_F(SameHostTest, ClientThatWasRefusedASocketTakesOneLater) {
  ASSERT_NO_FATAL_FAILURE(Start({}, {{"--max-sockets", "1"}}));
  ASSERT_OK_AND_ASSIGN(const Client late, Client::Connect(address_));
  EXPECT_EQ(late.transport(), TransportKind::kGrpc);
  users_.reset();
  client_.reset();
  EXPECT_TRUE(
      ComesTrue([&] { return late.List().ok() && late.transport() == TransportKind::kSameHost; }));
}

TEST_F(SameHostTest, PipelineSaysWhichCallsAServerThatHangsNeverGot) {
  ASSERT_NO_FATAL_FAILURE(Start({}));
  const Pipeline pipeline = client_->WithTimeout(milliseconds(100)).NewPipeline();
  server_.Freeze();
  auto sent = pipeline.Insert(*users_, Keys{1});
  auto unsent = pipeline.Insert(*users_, Keys{2});
  EXPECT_THAT(sent.Get(), FailsWith(StatusCode::kDeadlineExceeded, "unknown"));
  const absl::Status status = unsent.Get().status();
  EXPECT_THAT(status, FailsWith(StatusCode::kDeadlineExceeded, "not sent"));
  EXPECT_THAT(status.ToString(), Not(HasSubstr("unknown")));
}

TEST_F(SameHostTest, DroppedScanEndsOnTheServerAndKeepsTheBuffers) {
  ASSERT_NO_FATAL_FAILURE(StartFilled());
  const int64_t buffers = UsageNow().buffers;
  {
    ASSERT_OK_AND_ASSIGN(ScanReader scan, users_->Scan({.page_rows = 1}));
    ASSERT_OK(scan.Next());
  }
  EXPECT_EQ(UsageNow().streams, 0);
  EXPECT_EQ(UsageNow().buffers, buffers);
  EXPECT_TRUE(FindsEveryKey());
}

TEST_F(SameHostTest, ForkedChildCallsOnItsOwnAndLeavesItsParentUnharmed) {
  ASSERT_NO_FATAL_FAILURE(StartFilled());
  ASSERT_OK(users_->FindAsync(keys_).Get());
  ASSERT_OK_AND_ASSIGN(ScanReader scan, users_->Scan({.page_rows = 1}));
  EXPECT_TRUE(HoldsInChild([&] {
    const bool works = FindsEveryKey() && users_->Insert(Keys{-1}).value().rows.length() == 1 &&
                       absl::IsFailedPrecondition(scan.Next().status()) &&
                       absl::IsFailedPrecondition(client_->Snapshot("users").status());
    users_.reset();
    client_.reset();
    return works;
  }));
  EXPECT_THAT(Values<int64_t>(users_->Insert(Keys{-2}).value().rows), ElementsAre(kStagedKeys + 1));
  EXPECT_THAT(Values<int64_t>(scan.Next().value().value().keys), ElementsAre(0));
  EXPECT_THAT(Values<int64_t>(scan.Next().value().value().keys), ElementsAre(1));
  EXPECT_TRUE(FindsEveryKey());
  ASSERT_OK(client_->Snapshot("users"));
}

TEST_F(SameHostTest, ReplyThatAChildInheritedIsNotOverwrittenByItsParent) {
  ASSERT_NO_FATAL_FAILURE(StartFilled());
  ASSERT_OK_AND_ASSIGN(FindReply got, users_->Find(keys_));
  std::array<int, 2> signal{};
  ASSERT_EQ(pipe(signal.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    char none = 0;
    close(signal[1]);
    _exit(read(signal[0], &none, 1) == 0 && Values<int64_t>(got.rows) == keys_ ? 0 : 1);
  }
  got = {};
  EXPECT_EQ(users_->Find(Keys(kStagedKeys, -1)).status(), absl::OkStatus());
  for (const int end : signal) close(end);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// The client's socket leads to the server through a relay.
class RelayedChannelTest : public ServerTest {
 protected:
  void SetUp() override {
    const std::string path = server_.PathOf("channel");
    ASSERT_OK(server_.Start({{"--same-host-socket", path}}));
    std::filesystem::rename(path, path + ".real");
    relay_.emplace(path, path + ".real", LossyRelay::Protocol::kSameHost);
    ASSERT_OK_AND_ASSIGN(client_,
                         Client::Connect(address_, {.transport = TransportKind::kSameHost}));
    ASSERT_OK_AND_ASSIGN(users_, client_->CreateTable("users", spec_));
  }

  std::optional<LossyRelay> relay_;
};

TEST_F(RelayedChannelTest, WriteWhoseReplyIsLostAppliesOnce) {
  relay_->LoseReplyTo("users");
  ASSERT_OK_AND_ASSIGN(
      const InsertReply done,
      users_->Insert(Keys{5}, {{"score", std::vector{2.F}}},
                     {.on_conflict = OnConflict::kAdd, .return_columns = {"score"}}));
  EXPECT_THAT(Values<bool>(done.inserted), ElementsAre(true));
  EXPECT_THAT(Values<float>(done.columns.at(0).values), ElementsAre(2));
  relay_->LoseReplyTo("people");
  EXPECT_THAT(client_->Rename("users", "people"), FailsWith(StatusCode::kUnavailable, "unknown"));
  EXPECT_EQ(relay_->losses(), 2);
}

TEST_F(RelayedChannelTest, PipelineGoesOnBehindACallThatTimesOut) {
  ASSERT_OK_AND_ASSIGN(const TableHandle slow, client_->CreateTable("slow", {}));
  const Pipeline pipeline = client_->WithTimeout(milliseconds(1500)).NewPipeline();
  relay_->WithholdRepliesFrom("slow");
  auto first = HoldUp(pipeline, *users_);
  auto late = pipeline.Insert(slow, Keys{1});
  auto next = pipeline.Insert(*users_, Keys{1});
  server_.Thaw();
  EXPECT_THAT(late.Get(), FailsWith(StatusCode::kDeadlineExceeded, "unknown"));
  ASSERT_OK(next.Get());
}

TEST_F(RelayedChannelTest, ReplyThatPointsOutsideItsBufferIsRefused) {
  // outcome {find {rows {dtype: INT64 shape: 1 staged {buffer: 7}}}}, after its length.
  relay_->ReplaceReplyTo("users",
                         {15, 0, 0, 0, 10, 13, 10, 11, 10, 9, 8, 5, 18, 1, 1, 34, 2, 8, 7});
  EXPECT_THAT(users_->Find(Keys{1}), FailsWith(StatusCode::kInternal, "not in the reply buffer"));
}

TEST_F(RelayedChannelTest, ReplyThatLacksATensorIsRefused) {
  const auto lacks_it = FailsWith(StatusCode::kInternal, "lacks a tensor");
  // outcome {find {}}, after its length.
  const std::string no_rows = {4, 0, 0, 0, 10, 2, 10, 0};
  relay_->ReplaceReplyTo("users", no_rows);
  EXPECT_THAT(users_->Find(Keys{1}), lacks_it);
  relay_->ReplaceReplyTo("users", no_rows);
  EXPECT_THAT(client_->NewPipeline().Find(*users_, Keys{1}).Get(), lacks_it);
}

}  // namespace
}  // namespace hashery
