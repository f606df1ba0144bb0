#include <atomic>
#include <cmath>
#include <fstream>
#include <future>
#include <limits>

#include "native/server.h"
#include "tests/client/users_gpu.h"

namespace hashery {
namespace {

// Its directory and address are those of `server_`, a hasheryd that may take its place.
class InProcessTest : public ServerTest {
 protected:
  void StartInside(const std::string& device = "cpu", const std::string& more = "--insecure") {
    ASSERT_OK_AND_ASSIGN(inside_,
                         InProcessServer::Start({"--device=" + device, "--listen=" + address_,
                                                 "--data-dir=" + server_.PathOf("data"), more}));
    ASSERT_OK_AND_ASSIGN(client_, inside_->Connect());
    ASSERT_OK_AND_ASSIGN(users_, client_->CreateTable("users", spec_, {.exist_ok = true}));
  }
  void TearDown() override {
    if (inside_) {
      EXPECT_OK(inside_->Stop());
    }
  }
  void ExpectSameAsOverGrpc(int64_t count, const EveryCall::Way& way) const {
    ASSERT_OK_AND_ASSIGN(const Client remote,
                         inside_->Connect({.transport = TransportKind::kGrpc}));
    EveryCall(*client_, absl::StrCat("inside", count), count, way)
        .ExpectSameAs(EveryCall(remote, absl::StrCat("remote", count), count, {}));
  }

  std::optional<InProcessServer> inside_;
};

TEST_F(InProcessTest, EveryCallGivesWhatItGivesOverGrpcAndNeedsNoSocket) {
  ASSERT_NO_FATAL_FAILURE(StartInside());
  EXPECT_EQ(client_->transport(), TransportKind::kInProcess);
  for (const int64_t count : {0, 100, 9'001}) ExpectSameAsOverGrpc(count, {});
  EXPECT_EQ(UsageNow().sockets, 0);
  EXPECT_EQ(UsageNow().buffers, 0);
}

TEST_F(InProcessTest, ItsOwnProcessNeedsNoTokenAndOthersDo) {
  std::ofstream(server_.PathOf("tokens")) << "secret read *\n";
  ASSERT_NO_FATAL_FAILURE(StartInside("cpu", "--tokens=" + server_.PathOf("tokens")));
  EXPECT_OK(users_->Insert(Keys{1}));
  EXPECT_THAT(Client::Connect(address_, {.token = ""}),
              FailsWith(StatusCode::kUnauthenticated, "token"));
}

TEST_F(InProcessTest, ItStartsAgainAndItsDirectoryOpensUnderHasheryd) {
  ASSERT_NO_FATAL_FAILURE(StartInside());
  ASSERT_OK(users_->Insert(Keys{7}));
  ASSERT_OK(inside_->Stop());
  EXPECT_THAT(users_->Find(Keys{7}), FailsWith(StatusCode::kFailedPrecondition, "stopped"));
  ASSERT_NO_FATAL_FAILURE(StartInside());
  ASSERT_OK_AND_ASSIGN(const InsertReply done, users_->Insert(Keys{8}));
  ASSERT_OK(inside_->Stop());
  EXPECT_THAT(Values<int64_t>(done.rows), ElementsAre(1));

  ASSERT_OK(server_.Start());
  ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect(address_));
  EXPECT_THAT(Values<int64_t>(client.OpenTable("users")->Find(Keys{8, 7})->rows),
              ElementsAre(1, 0));
}

TEST_F(InProcessTest, AStopDuringCallsKeepsEveryWriteThatWasAcknowledged) {
  ASSERT_NO_FATAL_FAILURE(StartInside());
  ASSERT_OK_AND_ASSIGN(const Client client, inside_->Connect({.retry_time = {}}));
  ASSERT_OK_AND_ASSIGN(const TableHandle ids,
                       client.CreateTable("ids", {.durability = Durability::kSnapshot}));
  std::atomic<int64_t> next_key = 0;
  std::atomic<int64_t> acknowledged = 0;
  {
    const auto write = [&] {
      while (ids.Insert(Keys{next_key++}).ok()) ++acknowledged;
    };
    const std::array writers = {std::async(std::launch::async, write),
                                std::async(std::launch::async, write)};
    EXPECT_TRUE(ComesTrue([&] { return acknowledged > 100; }));
    EXPECT_OK(inside_->Stop());
  }
  ASSERT_NO_FATAL_FAILURE(StartInside());
  EXPECT_EQ(client_->Describe("ids")->size, acknowledged);
}

TEST_F(InProcessTest, AForkedChildIsAnOrdinaryClient) {
  ASSERT_NO_FATAL_FAILURE(StartInside());
  const pid_t child = fork();
  if (child == 0) {
    const bool is_well = users_->Insert(Keys{5}).ok() && inside_->Stop().ok() &&
                         client_->transport() == TransportKind::kSameHost;
    _exit(is_well ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(users_->Find(Keys{5})->found(0));
}

class GpuInProcessTest : public InProcessTest {
 protected:
  void SetUp() override {
    if (gpu_.Open().ok()) return;
    ASSERT_EQ(std::getenv("HASHERY_REQUIRE_GPU"), nullptr) << "no GPU";
    GTEST_SKIP() << "no GPU";
  }
  // Keys 0 to 3 have vectors of ones, as absent keys do.
  void StartWithVectors() {
    ASSERT_NO_FATAL_FAILURE(StartInside("cuda:0"));
    const Tensor one = Tensor::CopyOf({{DType::kFloat32}, TensorView::Of(kOnes).data.first(4)});
    ASSERT_OK_AND_ASSIGN(
        users_, client_->CreateTable("vectors", {.columns = {{"embedding", {DType::kFloat32}, one}},
                                                 .durability = Durability::kNone}));
    ASSERT_OK(users_->Insert(Counting(4)));
  }
  template <typename Range>
  TensorView OnGpu(const Range& values) const {
    return gpu_.UploadLate(TensorView::Of(values));
  }
  std::vector<float> Floats(const SharedTensor& result) const {
    return Values<float>(gpu_.Download(result.view()));
  }

  static constexpr std::array<float, 4> kOnes = {1, 1, 1, 1};
  UsersGpu gpu_;
};

TEST_F(GpuInProcessTest, EveryCallIsOrderedOnTheStream) {
  ASSERT_NO_FATAL_FAILURE(StartInside("cuda:0"));
  for (const int64_t count : {0, 100, 130'001}) ExpectSameAsOverGrpc(count, gpu_.Way());
}

TEST_F(GpuInProcessTest, TensorsGoThroughTheHostToAServerOnTheCpu) {
  ASSERT_NO_FATAL_FAILURE(StartInside());
  ExpectSameAsOverGrpc(100, gpu_.Way());
}

TEST_F(GpuInProcessTest, ReadsDoNotWaitAndOnlyOthersWritesWaitForThem) {
  ASSERT_NO_FATAL_FAILURE(StartWithVectors());
  ASSERT_OK_AND_ASSIGN(const TableHandle remote, Client::Connect(address_)->OpenTable("vectors"));
  const TensorView keys = OnGpu(Keys{0, 1, 9});
  const Bags bags{.row_splits = OnGpu(Keys{0, 2, 3})};
  // The first round loads the kernels, which may wait for the device.
  for (const bool is_warm : {false, true}) {
    gpu_.Wait();
    std::promise<void> release = gpu_.Hold();
    ASSERT_OK_AND_ASSIGN(const auto found, users_->Find(keys, {.stream = gpu_.stream()}));
    ASSERT_OK(users_->ReadRows(keys, {.stream = gpu_.stream()}));
    ASSERT_OK_AND_ASSIGN(const auto pooled, users_->Pool(keys, bags, {.stream = gpu_.stream()}));
    EXPECT_TRUE(remote.Find(Keys{1})->found(0));
    EXPECT_TRUE(gpu_.is_busy() || !is_warm);
    auto erased = remote.EraseAsync(Keys{is_warm ? 1 : 3});
    EXPECT_FALSE(is_warm && erased.WaitFor(milliseconds(50)));
    release.set_value();
    EXPECT_TRUE(found.found(1));
    EXPECT_THAT(Floats(pooled.values), ElementsAre(2, 1));
    EXPECT_OK(erased.Get());
  }
}

TEST_F(GpuInProcessTest, AnUpdateIsCheckedAtOnceAndOthersSeeIt) {
  ASSERT_NO_FATAL_FAILURE(StartWithVectors());
  const UpdateOptions options{.stream = gpu_.stream()};
  const std::array<float, 4> bad = {1, std::numeric_limits<float>::infinity(), 1, 1};
  EXPECT_THAT(users_->Update(OnGpu(Counting(4)), OnGpu(bad), Sgd{.lr = 1}, {}, options),
              FailsWith(StatusCode::kInvalidArgument, "finite"));
  ASSERT_OK(users_->Update(OnGpu(Counting(4)), OnGpu(kOnes), Sgd{.lr = 3}, {}, options));
  EXPECT_THAT(Values<float>(users_->Pool(Counting(4))->values), Each(-2));
}

TEST_F(GpuInProcessTest, BadInputIsRefusedAndTheThreadKeepsItsContext) {
  ASSERT_NO_FATAL_FAILURE(StartWithVectors());
  const TensorView keys = OnGpu(Keys{0, 1});
  const Bags bags{.row_splits = OnGpu(Keys{0, 700'000'000, 2})};
  const PoolOptions options{.stream = gpu_.stream()};
  gpu_.Wait();
  EXPECT_THAT(users_->Pool(keys, bags, options), FailsWith(StatusCode::kInvalidArgument, "falls"));
  EXPECT_THAT(users_->Find(TensorView{keys.type, keys.data, Memory::kHost}),
              FailsWith(StatusCode::kInvalidArgument, "got memory of cuda:0, expected host"));

  std::promise<void> release = gpu_.Hold();
  ASSERT_OK_AND_ASSIGN(const PoolReply late, users_->Pool(keys, bags, options));
  release.set_value();
  EXPECT_TRUE(std::isnan(Floats(late.values).at(0)));
  EXPECT_THAT(users_->Find(Keys{0}), FailsWith(StatusCode::kInvalidArgument, "an earlier lookup"));
  std::async(std::launch::async, [&] {
    EXPECT_OK(users_->Find(Keys{0}));
    EXPECT_EQ(gpu_.CurrentContext(), nullptr);
  }).get();
}

}  // namespace
}  // namespace hashery
