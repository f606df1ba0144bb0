// The order of guests' work, on a simulated GPU whose streams run only when the test says so.

#include "server/in_process/guests.h"

#include <google/protobuf/text_format.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <limits>

#include "absl/strings/str_format.h"
#include "server/dispatch.h"
#include "tests/engine/support/fake_file_system.h"
#include "tests/engine/support/simulated_gpu.h"
#include "tests/status_matchers.h"

namespace hashery {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Steps run at once, but no wait for a guest's stream ends while the streams are held.
class StreamingGpu final : public SimulatedGpu {
 public:
  void Hold() { is_held_ = true; }
  void Release() {
    is_held_ = false;
    is_held_.notify_all();
  }
  int TakeWaits() { return waits_.exchange(0); }
  int TakeFollows() { return follows_.exchange(0); }

  absl::Status CheckAddress(const void* /*address*/, Memory /*memory*/) override { return {}; }
  absl::StatusOr<Stream> CheckStream(void* handle) override {
    return Stream{handle, reinterpret_cast<uintptr_t>(handle)};
  }
  bool IsIdle() override { return !is_held_; }
  std::shared_ptr<Fence> NewFence() override {
    return has_work_.exchange(false) ? std::make_shared<HeldFence>(is_held_) : nullptr;
  }
  void RunChunks(int64_t chunks, absl::FunctionRef<void(int64_t)> task) override {
    if (OnStream::current() != nullptr) has_work_ = true;
    SimulatedGpu::RunChunks(chunks, task);
  }
  void Follow(Fence& fence) override {
    has_work_ = true;
    if (fence.stream_id() != OnStream::current()->stream().id) ++follows_;
  }
  absl::Status Wait() override {
    if (OnStream::current() != nullptr) {
      ++waits_;
      is_held_.wait(true);
      has_work_ = false;
    }
    return SimulatedGpu::Wait();
  }

 private:
  class HeldFence final : public Fence {
   public:
    explicit HeldFence(std::atomic<bool>& is_held)
        : Fence(OnStream::current()->stream().id), is_held_(is_held) {}
    bool is_passed() override { return !is_held_; }
    void Wait() override { is_held_.wait(true); }

   private:
    std::atomic<bool>& is_held_;
  };

  std::atomic<bool> is_held_ = false;
  std::atomic<bool> has_work_ = false;
  std::atomic<int> waits_ = 0;
  std::atomic<int> follows_ = 0;
};

// Parts of requests. The buffers are those of GuestsTest::Call.
constexpr absl::string_view kKeys = "keys {dtype: DTYPE_INT64 shape: 4 staged {buffer: 1}}";
constexpr absl::string_view kSplits = "row_splits {dtype: DTYPE_INT64 shape: 3 staged {buffer: 2}}";
constexpr absl::string_view kStep =
    "gradients {dtype: DTYPE_FLOAT32 shape: 4 staged {buffer: 3}} rule {kind: SGD lr: 1}";
constexpr absl::string_view kKeyZero =
    R"(keys {dtype: DTYPE_INT64 shape: 1 data: "\0\0\0\0\0\0\0\0"})";

std::string On(absl::string_view verb, absl::string_view table, absl::string_view fields = kKeys,
               absl::string_view more = "") {
  return absl::StrFormat("%s {name: '%s' %s %s}", verb, table, fields, more);
}

template <typename Result>
bool IsHeldUp(const std::future<Result>& call) {
  return call.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout;
}

class GuestsTest : public testing::Test {
 protected:
  GuestsTest() {
    EXPECT_OK(runtime_.Recover());
    Create("a", "durability: DURABILITY_NONE");
    Create("b", "durability: DURABILITY_NONE");
  }
  ~GuestsTest() override {
    gpu_.Release();
    guests_->Close();
  }

  // Keys 0 to 3 get their rows, and absent keys count as 1.
  void Create(absl::string_view name, absl::string_view options) {
    const std::string table = absl::StrCat(
        "table {key {dtype: DTYPE_INT64} columns {name: 'embedding' type {dtype: DTYPE_FLOAT32}",
        R"( default_value {constant {dtype: DTYPE_FLOAT32 data: "\0\0\x80\x3f"}}} )", options, "}");
    EXPECT_EQ(Call(On("create_session", name, table)).message(), "");
    EXPECT_EQ(Call(On("insert", name)).message(), "");
    gpu_.TakeWaits();
  }

  // From this process, with all its tensors on the GPU.
  v1::Outcome Call(const std::string& operation, void* stream = nullptr, int64_t room = 2048) {
    v1::SameHostRequest request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        absl::StrFormat("operation {%s} reply_room {buffer: 4 bytes: %d}", operation, room),
        &request));
    const auto lent = [](auto& array) {
      return GuestLine::Lent{std::as_writable_bytes(std::span(array)), Memory::kGpu};
    };
    v1::SameHostReply reply;
    line_.Call(request, std::array{lent(keys_), lent(splits_), lent(gradients_), lent(room_)},
               stream, reply);
    return reply.outcome();
  }
  std::future<v1::Outcome> CallLater(const std::string& operation) {
    return std::async(std::launch::async, [=, this] { return Call(operation); });
  }

  std::future<absl::Status> CallFromAfar(const std::string& text) {
    const auto operation = std::make_shared<v1::Operation>();
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, operation.get()));
    const auto done = std::make_shared<std::promise<absl::Status>>();
    Dispatch(
        context_, {}, *operation, [](const v1::Tensor& tensor) { return FromProto(tensor, {}); },
        {.check_still_waiting = [](Caller::Wait) { return absl::OkStatus(); }},
        [done, operation](const absl::StatusOr<Reply>& reply) { done->set_value(reply.status()); });
    return done->get_future();
  }

  std::span<const float> Floats(const v1::Tensor& tensor) const {
    EXPECT_EQ(tensor.staged().buffer(), 4);
    return std::span(room_).subspan(tensor.staged().offset() / sizeof(float), tensor.shape(0));
  }

  alignas(256) std::array<int64_t, 4> keys_ = {0, 1, 2, 3};
  alignas(256) std::array<float, 512> room_{};
  std::array<int64_t, 3> splits_ = {0, 3, 4};
  std::array<float, 4> gradients_ = {1, 2, 3, 4};
  StreamingGpu gpu_;
  FakeFileSystem disk_;
  std::unique_ptr<DataDirectory> directory_ = DataDirectory::Open("/data", disk_).value();
  Runtime runtime_{gpu_, *directory_};
  ServerContext context_{runtime_, {}};
  std::shared_ptr<Guests> guests_ = Guests::Open(context_).value();
  GuestLine line_{guests_};
};

TEST_F(GuestsTest, ReadsOfAKnownSizeNeverWait) {
  gpu_.Hold();
  keys_[3] = 99;
  EXPECT_THAT(Floats(Call(On("pool", "a", kKeys, kSplits)).pool().values()), ElementsAre(3, 1));
  const v1::Outcome many =
      Call(absl::StrFormat("find_many {%s %s}", On("finds", "a"), On("finds", "b")));
  EXPECT_THAT(Floats(many.find_many().finds(1).columns(0).values()), ElementsAre(1, 1, 1, 1));
  EXPECT_EQ(many.find_many().finds(1).rows().staged().offset(), 512);
  EXPECT_EQ(
      Call(On("read_rows", "a", "rows {dtype: DTYPE_INT64 shape: 4 staged {buffer: 1}}")).message(),
      "");

  const v1::Tensor::Staged held = Call(On("find", "a"), nullptr, 0).find().rows().staged();
  EXPECT_EQ(held.buffer(), GuestLine::kHeldBuffer);
  std::array<int64_t, 4> rows{};
  EXPECT_OK(line_.Fetch(held.offset(), {std::as_writable_bytes(std::span(rows)), Memory::kGpu}));
  EXPECT_THAT(rows, ElementsAre(0, 1, 2, -1));
  EXPECT_EQ(Call(On("pool", "a")).message(), "");
  EXPECT_EQ(gpu_.TakeWaits(), 0);
}

TEST_F(GuestsTest, ATrainingStepWaitsOnceForEachCallUnlessItHasALog) {
  EXPECT_EQ(Call(On("pool", "a", kKeys, "insert: true")).message(), "");
  EXPECT_EQ(gpu_.TakeWaits(), 1);
  EXPECT_EQ(Call(On("update", "a", kKeys, kStep)).update().updated(), 4);
  EXPECT_EQ(gpu_.TakeWaits(), 1);
  gradients_[2] = std::numeric_limits<float>::quiet_NaN();
  EXPECT_THAT(Call(On("update", "a", kKeys, kStep)).message(), HasSubstr("expected finite"));
  EXPECT_THAT(Floats(Call(On("pool", "a")).pool().values()), ElementsAre(0, -1, -2, -3));

  gradients_[2] = 3;
  Create("logged", "durability: DURABILITY_SYNC");
  EXPECT_EQ(Call(On("update", "logged", kKeys, kStep)).update().updated(), 4);
  EXPECT_GE(gpu_.TakeWaits(), 2);
}

TEST_F(GuestsTest, ARunningReadHoldsUpOnlyWritesToItsTable) {
  gpu_.Hold();
  Call(On("find", "a"));
  EXPECT_OK(CallFromAfar(On("find", "a", kKeyZero)).get());
  EXPECT_OK(CallFromAfar(On("erase", "b", kKeyZero)).get());
  auto erased = CallFromAfar(On("erase", "a", kKeyZero));
  EXPECT_TRUE(IsHeldUp(erased));
  EXPECT_OK(CallFromAfar(On("find", "b", kKeyZero)).get());
  gpu_.Release();
  EXPECT_OK(erased.get());
}

TEST_F(GuestsTest, ARunningWriteHoldsUpReadsAndOtherStreamsFollowIt) {
  Create("cache", "durability: DURABILITY_NONE max_rows: 9 when_full: WHEN_FULL_EVICT");
  Call(On("update", "a", kKeys, kStep));
  gpu_.Hold();
  Call(On("find", "a"));
  EXPECT_EQ(gpu_.TakeFollows(), 0);
  Call(On("find", "a"), /*stream=*/this);
  EXPECT_EQ(gpu_.TakeFollows(), 1);
  // It stamps the rows that it finds.
  Call(On("find", "cache"));
  auto updated = CallFromAfar(On("find", "a", kKeyZero));
  auto stamped = CallFromAfar(On("find", "cache", kKeyZero));
  EXPECT_TRUE(IsHeldUp(updated));
  EXPECT_TRUE(IsHeldUp(stamped));
  gpu_.Release();
  EXPECT_OK(updated.get());
  EXPECT_OK(stamped.get());
}

TEST_F(GuestsTest, AGuestThatWaitsForItsOwnStreamHoldsUpNobody) {
  ASSERT_OK(CallFromAfar(On("erase", "a", kKeyZero)).get());
  gpu_.Hold();
  auto update = CallLater(On("update", "a", kKeys, kStep));
  EXPECT_TRUE(IsHeldUp(update));
  EXPECT_OK(CallFromAfar(On("insert", "a", kKeyZero)).get());
  gpu_.Release();
  EXPECT_EQ(update.get().update().updated(), 4);
}

TEST_F(GuestsTest, AGuestThatQueuesStillRunsOnItsStream) {
  gpu_.Hold();
  Call(On("find", "a"));
  auto erased = CallFromAfar(On("erase", "a", kKeyZero));
  auto found = CallLater(On("find", "a"));
  EXPECT_TRUE(IsHeldUp(found));
  gpu_.Release();
  EXPECT_EQ(found.get().find().rows().staged().offset(), 0);
  EXPECT_TRUE(std::isnan(room_[0])) << "key 0 has no row";
  EXPECT_EQ(gpu_.TakeWaits(), 0);
  gpu_.Hold();
  erased = CallFromAfar(On("erase", "a", kKeyZero));
  EXPECT_TRUE(IsHeldUp(erased));
}

TEST_F(GuestsTest, BadSplitsAreRefusedAtOnceOrElseByTheThreadsNextCall) {
  splits_[1] = 700'000'000;
  const std::string pool = On("pool", "a", kKeys, kSplits);
  EXPECT_THAT(Call(pool).message(), HasSubstr("row_splits: falls"));
  gpu_.Hold();
  EXPECT_THAT(Floats(Call(pool).pool().values()), testing::Each(testing::IsNan()));
  EXPECT_EQ(CallLater(On("get_session", "a", "")).get().get_session().size(), 4);
  EXPECT_THAT(Call(On("erase", "a")).message(), HasSubstr("an earlier lookup"));
  EXPECT_EQ(Call(On("get_session", "a", "")).get_session().size(), 4);
}

TEST_F(GuestsTest, ADeleteAndAStopFreeNothingUnderRunningWork) {
  gpu_.Hold();
  Call(On("find", "a"));
  const int64_t used = gpu_.budget().used();
  auto deleted = CallFromAfar(On("delete_session", "a", ""));
  auto closed = std::async(std::launch::async, [this] { guests_->Close(); });
  EXPECT_TRUE(IsHeldUp(closed));
  EXPECT_EQ(gpu_.budget().used(), used);
  gpu_.Release();
  EXPECT_OK(deleted.get());
  closed.get();
  EXPECT_THAT(Call(On("find", "b")).message(), HasSubstr("stopped"));
}

}  // namespace
}  // namespace hashery
