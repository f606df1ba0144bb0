#include "tests/client/every_call.h"
#include "tests/client/users_gpu.h"

namespace hashery {
namespace {

class GpuClientTest : public EachTransportTest {
 protected:
  void SetUp() override {
    if (gpu_.Open().ok()) return;
    ASSERT_EQ(std::getenv("HASHERY_REQUIRE_GPU"), nullptr) << "no GPU";
    GTEST_SKIP() << "no GPU";
  }
  void StartOnGpu(ServerProcess::Flags flags = {}) {
    flags.try_emplace("--device", "cuda:0");
    Start({.transport = GetParam()}, flags);
  }
  EveryCall::Way OnGpu() const { return gpu_.Way(); }
  void ExpectSameAsOnHost(int64_t count, const EveryCall::Way& way) const {
    const EveryCall::Way on_host{.allow_split = way.allow_split, .voxelizes = way.voxelizes};
    EveryCall(*client_, absl::StrCat("gpu", count), count, way)
        .ExpectSameAs(EveryCall(*client_, absl::StrCat("host", count), count, on_host));
  }

  UsersGpu gpu_;
};
HASHERY_ON_EACH_TRANSPORT(GpuClientTest);

TEST_P(GpuClientTest, EveryCallWaitsForTheStreamAndGivesOnTheGpuWhatItGivesOnTheHost) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu());
  for (const int64_t count : {0, 100, 130'001}) ExpectSameAsOnHost(count, OnGpu());
}

TEST_P(GpuClientTest, TensorsGoThroughTheHostToAServerOnTheCpu) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu({{"--device", "cpu"}}));
  for (const int64_t count : {100, 20'000}) ExpectSameAsOnHost(count, OnGpu());
}

TEST_P(GpuClientTest, SplitCallsAreJoinedOnTheGpuAlsoWhenBuffersRunOut) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu({{"--max-message-size", "1MiB"}, {"--max-buffers", "3"}}));
  EveryCall::Way way = OnGpu();
  way.allow_split = true;
  way.voxelizes = false;
  ExpectSameAsOnHost(140'001, way);
}

TEST_P(GpuClientTest, DroppedResultIsNotReusedBeforeTheWorkQueuedOnItHasRun) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu());
  const Keys keys = Counting(50'000);
  ASSERT_OK(users_->Insert(keys));
  const TensorView present = gpu_.UploadLate(TensorView::Of(keys));
  const TensorView absent = gpu_.UploadLate(TensorView::Of(Keys(keys.size(), -1)));
  ASSERT_OK_AND_ASSIGN(FindReply got, users_->FindAsync(present, {.stream = gpu_.stream()}).Get());
  // Host buffers for these keys would be far smaller than two on the GPU.
  if (GetParam() == TransportKind::kSameHost) {
    EXPECT_GE(UsageNow().buffer_bytes, 4 << 20);
  }
  const TensorView copy = gpu_.CopyLate(got.rows);
  got = {};
  // The default stream does not wait for that copy.
  ASSERT_OK_AND_ASSIGN(got, users_->Find(absent));
  EXPECT_TRUE(Values<int64_t>(gpu_.Download(copy)) == keys);
  EXPECT_TRUE(Values<int64_t>(gpu_.Download(got.rows.view())) == Keys(keys.size(), -1));
}

TEST_P(GpuClientTest, AllocatedTensorsAndResultsOutliveTheServerAndTheClient) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu());
  const Keys keys = Counting(50'000);
  ASSERT_OK_AND_ASSIGN(const StagingTensor staged,
                       client_->Allocate({DType::kInt64, {50'000}},
                                         {.memory = Memory::kGpu, .stream = gpu_.stream()}));
  gpu_.Copy(gpu_.UploadLate(TensorView::Of(keys)).data, staged.data.data());
  ASSERT_OK_AND_ASSIGN(const InsertReply done,
                       users_->Insert(staged, {}, {.stream = gpu_.stream()}));
  EXPECT_EQ(UsageNow().buffers, GetParam() == TransportKind::kSameHost ? 2 : 0);
  server_.Kill();
  ASSERT_OK(server_.Start({{"--device", "cuda:0"}}));
  ASSERT_OK_AND_ASSIGN(const FindReply got, users_->Find(staged, {.stream = gpu_.stream()}));
  client_.reset();
  users_.reset();
  EXPECT_TRUE(Values<int64_t>(gpu_.Download(done.rows.view())) == keys);
  EXPECT_TRUE(Values<int64_t>(gpu_.Download(got.rows.view())) == keys);
}

TEST_P(GpuClientTest, ShardedTableGivesOnTheGpuWhatItGivesOnTheHost) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu());
  ServerProcess second;
  ASSERT_OK(second.Start());
  ASSERT_OK_AND_ASSIGN(client_, Client::Connect(address_ + "," + second.address(), options_));
  for (const int64_t count : {0, 100, 30'001}) ExpectSameAsOnHost(count, OnGpu());
}

TEST_P(GpuClientTest, ReplyOnTheGpuSaysWhichKeysWereFound) {
  ASSERT_NO_FATAL_FAILURE(StartOnGpu());
  ASSERT_OK(users_->Insert(Keys{5}));
  const Keys keys = {4, 5};
  ASSERT_OK_AND_ASSIGN(const FindReply got, users_->Find(gpu_.UploadLate(TensorView::Of(keys)),
                                                         {.stream = gpu_.stream()}));
  ASSERT_EQ(got.rows.memory, Memory::kGpu);
  EXPECT_FALSE(got.found(0));
  EXPECT_TRUE(got.found(1));
}

}  // namespace
}  // namespace hashery
