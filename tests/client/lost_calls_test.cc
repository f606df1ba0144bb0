// What becomes of calls over gRPC whose answers do not arrive.

#include "tests/client/client_fixture.h"
#include "tests/client/lossy_relay.h"

namespace hashery {
namespace {

// `users_` reaches the server directly, and `relayed_` through a relay.
class LostCallsTest : public ServerTest {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Start({.transport = TransportKind::kGrpc}));
    relay_.emplace(server_.PathOf("relay"), server_.PathOf("socket"));
    ASSERT_OK_AND_ASSIGN(relayed_, Client::Connect("unix:" + server_.PathOf("relay"), options_));
  }

  std::optional<LossyRelay> relay_;
  std::optional<Client> relayed_;
};

TEST_F(LostCallsTest, RefusedWriteOfAPipelineIsNotAppliedAfterALaterOne) {
  ASSERT_OK_AND_ASSIGN(const TableHandle full, relayed_->CreateTable("full", {.max_rows = 1}));
  ASSERT_OK(full.Insert(Keys{0}));
  const Pipeline pipeline = relayed_->NewPipeline();
  auto first = HoldUp(pipeline, relayed_->OpenTable("users").value());
  relay_->WithholdRepliesFrom("full");
  auto refused = pipeline.Insert(full, Keys{1});
  auto erased = pipeline.Erase(full, Keys{0});
  server_.Thaw();
  EXPECT_TRUE(ComesTrue([&] { return client_->Describe("full").value().size == 0; }));
  relay_->Drop();
  EXPECT_THAT(refused.Get(), FailsWith(StatusCode::kAborted, "this one was not"));
  EXPECT_THAT(Values<bool>(erased.Get().value().erased), ElementsAre(true));
  EXPECT_EQ(full.Size().value(), 0);
}

TEST_F(LostCallsTest, PipelineNeverShowsALaterWriteToAnEarlierCall) {
  ASSERT_OK_AND_ASSIGN(const TableHandle sums, relayed_->CreateTable("sums", spec_));
  ASSERT_OK_AND_ASSIGN(const TableHandle other, relayed_->OpenTable("users"));
  const Pipeline pipeline = relayed_->NewPipeline();
  const auto add_one = [&](int64_t key) {
    return pipeline.Insert(sums, Keys{0, key}, {{"score", std::vector{1.F, 1.F}}},
                           {.on_conflict = OnConflict::kAdd, .return_columns = {"score"}});
  };
  auto first = HoldUp(pipeline, other);
  relay_->WithholdRepliesFrom("sums");
  auto early_read = pipeline.Find(sums, Keys{0});
  auto other_read = pipeline.Find(other, Keys{0});
  auto early_add = add_one(1);
  auto last_add = add_one(2);
  auto last_read = pipeline.Find(sums, Keys{0});
  server_.Thaw();
  EXPECT_TRUE(ComesTrue([&] { return client_->Describe("sums").value().size == 3; }));
  relay_->Drop();
  EXPECT_THAT(early_read.Get(), FailsWith(StatusCode::kUnavailable, "read cannot be repeated"));
  ASSERT_OK(other_read.Get());
  const absl::Status lost = early_add.Get().status();
  EXPECT_THAT(lost, FailsWith(StatusCode::kUnavailable, "insert was applied"));
  EXPECT_EQ(ElementsApplied(lost), 2);
  EXPECT_THAT(Values<float>(last_add.Get().value().columns.at(0).values), ElementsAre(2, 1));
  EXPECT_THAT(Values<float>(last_read.Get().value().columns.at(0).values), ElementsAre(2));
}

TEST_F(LostCallsTest, CallThatTheServerCancelsIsSentAgainOrHasAnUnknownOutcome) {
  // HTTP/2's RST_STREAM with CANCEL, for each stream that a young connection may have.
  std::string cancel;
  for (char stream = 1; stream < 20; stream += 2)
    cancel += {0, 0, 4, 3, 0, 0, 0, 0, stream, 0, 0, 0, 8};
  ASSERT_OK_AND_ASSIGN(const TableHandle users, relayed_->OpenTable("users"));
  relay_->ReplaceReplyTo("users", cancel);
  EXPECT_THAT(Values<bool>(users.Insert(Keys{1}).value().inserted), ElementsAre(true));
  relay_->ReplaceReplyTo("people", cancel);
  EXPECT_THAT(relayed_->Rename("users", "people"),
              FailsWith(StatusCode::kUnavailable,
                        "cancelled the call); the outcome of the write is unknown"));
}

TEST_F(LostCallsTest, PipelineRidesThroughAProxyThatResetsItsStream) {
  // RST_STREAM with INTERNAL_ERROR, which nginx sends when the server behind it has gone.
  std::string reset;
  for (char stream = 1; stream < 20; stream += 2)
    reset += {0, 0, 4, 3, 0, 0, 0, 0, stream, 0, 0, 0, 2};
  ASSERT_OK_AND_ASSIGN(const TableHandle sums, relayed_->CreateTable("sums", spec_));
  const Pipeline pipeline = relayed_->NewPipeline();
  auto first = HoldUp(pipeline, relayed_->OpenTable("users").value());
  relay_->ReplaceReplyTo("sums", reset);
  auto added = pipeline.Insert(sums, Keys{0}, {{"score", std::vector{1.F}}},
                               {.on_conflict = OnConflict::kAdd});
  auto found = pipeline.Find(sums, Keys{0});
  server_.Thaw();
  ASSERT_OK(added.Get());
  EXPECT_THAT(Values<float>(found.Get().value().columns.at(0).values), ElementsAre(1));
  EXPECT_EQ(relay_->losses(), 1);
}

}  // namespace
}  // namespace hashery
