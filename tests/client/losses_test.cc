// What a handle is told when its server has lost writes, or its session has been replaced.

#include <algorithm>
#include <filesystem>
#include <functional>

#include "client/cpp/retry/receipts.h"
#include "tests/client/client_fixture.h"
#include "tests/client/publisher.h"

namespace hashery {
namespace {

auto ReportsLoss() { return FailsWith(StatusCode::kDataLoss, "this call was not applied"); }

class LossesTest : public EachTransportTest {
 protected:
  void SetUp() override { Start({.transport = GetParam()}, flags_); }

  // A table that comes back empty from a crash, with one key in it.
  TableHandle Fleeting(const std::string& name, const Client& client) const {
    TableSpec spec = spec_;
    spec.durability = Durability::kNone;
    TableHandle table = client.CreateTable(name, spec).value();
    EXPECT_EQ(table.Insert(Keys{1}).status(), absl::OkStatus());
    return table;
  }
  TableHandle Fleeting(const std::string& name) const { return Fleeting(name, *client_); }
  void Crash() {
    server_.Kill();
    ASSERT_OK(server_.Start(flags_));
  }
  // Returns once some parts of the insert have been answered.
  FutureOf<InsertReply> BeginLongInsert(const TableHandle& table) const {
    auto insert = table.InsertAsync(many_keys_, {}, {.allow_split = true});
    while (client_->Describe(table.name()).value().size < std::ssize(many_keys_) / 4 &&
           !insert.WaitFor(milliseconds(0))) {
    }
    return insert;
  }

  const ServerProcess::Flags flags_ = {{"--max-message-size", "1MiB"}};
  const Keys many_keys_ = Counting(1'500'000);
};
HASHERY_ON_EACH_TRANSPORT(LossesTest);

TEST_P(LossesTest, EachHandleThatSawALostWriteIsToldOnceAndItsCallIsNotApplied) {
  ASSERT_OK(users_->Insert(Keys{1}));
  const TableHandle writer = Fleeting("t");
  ASSERT_OK_AND_ASSIGN(const TableHandle reader, client_->OpenTable("t"));
  Crash();
  const absl::Status loss = writer.WithTimeout(std::nullopt).Insert(Keys{2}).status();
  EXPECT_THAT(loss, ReportsLoss());
  EXPECT_THAT(loss.message(), Not(HasSubstr("unknown")));
  EXPECT_EQ(writer.Size().value(), 0);
  EXPECT_THAT(reader.Find(Keys{1}), ReportsLoss());
  EXPECT_FALSE(reader.Find(Keys{1}).value().found(0));
  EXPECT_EQ(users_->Size().value(), 1);

  ASSERT_OK(writer.Insert(Keys{3}));
  Crash();
  EXPECT_THAT(writer.Size(), ReportsLoss());
  EXPECT_EQ(reader.Size().value(), 0);
}

TEST_P(LossesTest, OlderOrUnrelatedDataDirectoryAtTheAddressIsALoss) {
  const auto start_on = [&](const std::string& folder) {
    server_.Kill();
    std::filesystem::remove_all(server_.PathOf("data"));
    std::filesystem::rename(server_.PathOf(folder), server_.PathOf("data"));
    ASSERT_OK(server_.Start(flags_));
  };
  std::filesystem::copy(server_.PathOf("data"), server_.PathOf("older"),
                        std::filesystem::copy_options::recursive);
  ASSERT_OK(users_->Insert(Keys{1}));
  start_on("older");
  EXPECT_THAT(users_->Find(Keys{1}), ReportsLoss());

  ASSERT_OK(users_->Insert(Keys{1}));
  std::filesystem::create_directory(server_.PathOf("unrelated"));
  start_on("unrelated");
  ASSERT_OK(client_->CreateTable("users", spec_));
  EXPECT_THAT(users_->Find(Keys{1}), ReportsLoss());
}

TEST_P(LossesTest, EveryKindOfCallReportsALoss) {
  using Call = std::function<absl::Status(const TableHandle&)>;
  const std::vector<Call> calls = {
      [](const auto& table) { return table.Erase(Keys{1}).status(); },
      [](const auto& table) { return table.FindAsync(Keys{1}).Get().status(); },
      [&](const auto& table) { return table.Find(many_keys_).status(); },
      [](const auto& table) { return table.ReadRows(Keys{0}).status(); },
      [](const auto& table) { return table.Scan().value().Next().status(); },
      [](const auto& table) { return table.Stats().status(); },
      [](const auto& table) { return table.Shrink().status(); },
      [](const auto& table) { return table.Rename("renamed"); },
      [&](const auto& table) {
        return client_->Backup(table.name(), server_.PathOf("backup")).status();
      },
      [&](const auto& table) { return client_->Rename(table.name(), "users", {.replace = true}); },
      [&](const auto& table) {
        return client_->NewPipeline().Insert(table, Keys{2}).Get().status();
      },
      [&](const auto& table) {
        return client_->FindMany({{"users", Keys{1}}, {table.name(), Keys{1}}}).status();
      }};
  std::vector<TableHandle> tables;
  while (tables.size() < calls.size()) tables.push_back(Fleeting(absl::StrCat("t", tables.size())));
  Crash();
  for (size_t i = 0; i < calls.size(); ++i) {
    EXPECT_THAT(calls[i](tables[i]), ReportsLoss()) << i;
    EXPECT_EQ(calls[i](tables[i]), absl::OkStatus()) << i;
  }
}

TEST_P(LossesTest, FindManyThatReportsOneTablesLossLeavesTheOthersToBeReported) {
  const TableHandle first = Fleeting("a");
  const TableHandle second = Fleeting("b");
  Crash();
  EXPECT_THAT(client_->FindMany({{"a", Keys{1}}, {"b", Keys{1}}}),
              FailsWith(StatusCode::kDataLoss, "\"a\""));
  ASSERT_OK(first.Size());
  EXPECT_THAT(second.Size(), ReportsLoss());
}

TEST_P(LossesTest, OfManyThreadsOneIsTold) {
  const TableHandle table = Fleeting("t");
  Crash();
  ASSERT_OK(users_->Size());
  server_.Freeze();
  std::vector<FutureOf<InsertReply>> inserts;
  for (const int64_t key : Counting(8)) inserts.push_back(table.InsertAsync(Keys{key}));
  inserts.front().WaitFor(milliseconds(100));
  server_.Thaw();
  std::vector<StatusCode> codes;
  codes.reserve(inserts.size());
  for (auto& insert : inserts) codes.push_back(insert.Get().status().code());
  EXPECT_EQ(std::ranges::count(codes, StatusCode::kDataLoss), 1);
  EXPECT_EQ(table.Size().value(), 7);
}

TEST_P(LossesTest, CacheMayIgnoreALoss) {
  options_.on_data_loss = OnDataLoss::kIgnore;
  const TableHandle cache = Fleeting("cache", Client::Connect(address_, options_).value());
  Crash();
  EXPECT_FALSE(cache.Find(Keys{1}).value().found(0));
}

TEST_P(LossesTest, GridReportsALossAndRefusesPointsMeantForOtherFeatures) {
  GridSpec spec{
      .voxel_size = {1}, .features = {{"intensity"}, {"ring"}}, .durability = Durability::kNone};
  const std::vector<std::array<float, 5>> points = {{0, 0, 0, 0.5F, 7}};
  ASSERT_OK_AND_ASSIGN(const GridHandle grid, client_->CreateGrid("map", spec));
  ASSERT_OK(grid.Insert(points));
  Crash();
  EXPECT_THAT(grid.Insert(points), ReportsLoss());
  EXPECT_EQ(grid.Size().value(), 0);

  ASSERT_OK(client_->Delete("map"));
  std::ranges::reverse(spec.features);
  ASSERT_OK(client_->CreateGrid("map", spec));
  EXPECT_THAT(grid.Insert(points), FailsWith(StatusCode::kFailedPrecondition, "ring"));
}

TEST_P(LossesTest, HandleFollowsARenameARestoreAndANewTableUnlessItIsPinned) {
  ASSERT_OK(users_->Insert(Keys{1}));
  ASSERT_OK(client_->Backup("users", server_.PathOf("backup")));
  ASSERT_OK_AND_ASSIGN(const TableHandle pinned, client_->OpenTable("users", {.pin = true}));
  ASSERT_OK(pinned.Insert(Keys{2}));
  ASSERT_OK(users_->Size());

  ASSERT_OK(client_->Restore("users", server_.PathOf("backup"), {.replace = true}));
  EXPECT_EQ(users_->Size().value(), 1);
  EXPECT_THAT(pinned.Insert(Keys{3}), FailsWith(StatusCode::kAborted, "replaced"));
  ASSERT_OK(client_->CreateTable("next", spec_).value().Rename("users", {.replace = true}));
  EXPECT_EQ(users_->Size().value(), 0);
  ASSERT_OK(client_->Delete("users"));
  ASSERT_OK(client_->CreateTable("users", spec_));
  Crash();
  EXPECT_EQ(users_->Size().value(), 0);
}

TEST_P(LossesTest, WriteInPartsFailsOrIsWholeThroughACrashEvenIfAnotherCallIsTold) {
  const TableHandle table = Fleeting("t");
  FutureOf<InsertReply> insert;
  // On a busy machine the insert may end before the server is stopped.
  while (insert.WaitFor(milliseconds(100))) {
    server_.Thaw();
    ASSERT_OK(client_->Clear("t"));
    insert = BeginLongInsert(table);
    server_.Freeze();
  }
  Crash();
  table.Size().IgnoreError();
  const absl::Status status = insert.Get().status();
  if (status.ok()) {
    EXPECT_EQ(table.Size().value(), std::ssize(many_keys_));
  } else {
    EXPECT_THAT(status, FailsWith(StatusCode::kDataLoss, "lost writes"));
    EXPECT_EQ(ElementsApplied(status), 0);
  }
}

TEST_P(LossesTest, WriteInPartsNeverGoesOnInTheTableThatReplacesIts) {
  const TableHandle table = Fleeting("t");
  absl::Status status;
  while (status.ok()) {
    ASSERT_OK_AND_ASSIGN(const auto next, client_->CreateTable("next", table.spec()));
    auto insert = BeginLongInsert(table);
    ASSERT_OK(next.Rename("t", {.replace = true}));
    status = insert.Get().status();
    ASSERT_EQ(table.Size().value(), 0);
  }
  EXPECT_THAT(status, FailsWith(StatusCode::kAborted, "elements were applied"));
  EXPECT_GT(ElementsApplied(status), 0);
}

TEST_P(LossesTest, ReadInPartsComesFromOneModelUnderConstantPublishing) {
  // Their reply takes ten messages.
  const Keys keys(20'000, 0);
  const Publisher publisher(*client_, "model", /*width=*/128);
  ASSERT_OK_AND_ASSIGN(const TableHandle model, client_->OpenTable("model"));
  while (publisher.published() < 20) {
    ASSERT_OK_AND_ASSIGN(const FindReply found, model.Find(keys));
    ASSERT_TRUE(Publisher::IsOneModel(found));
  }
}

class CreatingTest : public ServerTest {
 protected:
  void SetUp() override { Start({}); }
};

TEST_F(CreatingTest, ExistOkRefusesEachOptionThatWasSetAndDiffers) {
  const std::vector<std::pair<std::string, std::function<void(TableSpec&)>>> changes = {
      {"index", [](auto& spec) { spec.index = IndexKind::kSlab; }},
      {"max_rows", [](auto& spec) { spec.max_rows = 5; }},
      {"reuse_rows", [](auto& spec) { spec.reuse_rows = false; }},
      {"ttl_seconds", [](auto& spec) { spec.ttl_seconds = 60; }},
      {"durability", [](auto& spec) { spec.durability = Durability::kNone; }},
      {"memory_limit_bytes", [](auto& spec) { spec.memory_limit_bytes = 1 << 30; }},
      {"columns", [](auto& spec) { spec.columns[0].default_value = NormalDefault(); }}};
  for (const auto& [field, change] : changes) {
    const auto differs =
        FailsWith(StatusCode::kAlreadyExists, field == "columns" ? "defaults" : field);
    TableSpec spec = spec_;
    change(spec);
    EXPECT_THAT(client_->CreateTable("users", spec, {.exist_ok = true}), differs);
    ASSERT_OK(client_->CreateTable(field, spec));
    ASSERT_OK(client_->CreateTable(field, spec, {.exist_ok = true}));
    ASSERT_OK(client_->CreateTable(field, spec_, {.exist_ok = true}));
    EXPECT_THAT(client_->CreateTable(field, spec_, {.exist_ok = true, .required_options = {field}}),
                differs);
  }
  TableSpec roomy = spec_;
  roomy.capacity = 1000;
  ASSERT_OK(client_->CreateTable("users", roomy, {.exist_ok = true}));

  ASSERT_OK(client_->CreateGrid("map", {.voxel_size = {1}}));
  EXPECT_THAT(client_->CreateGrid("map", {.voxel_size = {1}, .max_voxels = 9}, {.exist_ok = true}),
              FailsWith(StatusCode::kAlreadyExists, "max_voxels"));
}

TEST_F(CreatingTest, TableMadeFromAnothersSpecGivesTheSameAnswerToAMiss) {
  ASSERT_OK(client_->CreateTable(
      "t", {.columns = {{"v", {DType::kFloat32, {4}}, NormalDefault{.mean = 5, .seed = 3}}}}));
  ASSERT_OK_AND_ASSIGN(const TableHandle table, client_->OpenTable("t"));
  ASSERT_OK_AND_ASSIGN(const TableHandle copy, client_->CreateTable("copy", table.spec()));
  const auto miss = Values<float>(*table.Find(Keys{7}).value().column("v"));
  EXPECT_THAT(miss, Each(Not(0)));
  EXPECT_EQ(Values<float>(*copy.Find(Keys{7}).value().column("v")), miss);
}

TEST_F(CreatingTest, ClientThatClosesReleasesItsResultsAndDoesNotWaitForAHungServer) {
  const int64_t before = UsageNow().kept_result_bytes;
  std::optional<TableHandle> table = Client::Connect(address_).value().OpenTable("users").value();
  // Rows that count up would take no space.
  Keys keys = Counting(100'000);
  for (int64_t& key : keys) key = key * key % 9973;
  ASSERT_OK(table->Insert(keys));
  EXPECT_GT(UsageNow().kept_result_bytes, before + 100'000);
  table.reset();
  EXPECT_TRUE(ComesTrue([&] { return UsageNow().kept_result_bytes < before + 100'000; }));

  server_.Freeze();
  users_.reset();
  client_.reset();
}

std::string ReceiptFor(char history, char version) {
  return std::string(16, history) + std::string(24, version);
}

TEST(ReceiptsTest, LateReplyNeitherLowersAReceiptNorHidesALoss) {
  internal::Receipts receipts;
  receipts.NoteSuccess({}, ReceiptFor('a', 2));
  const auto sent = receipts.Current(0);
  receipts.NoteSuccess(sent, ReceiptFor('a', 1));
  receipts.NoteSuccess(sent, "");
  EXPECT_EQ(receipts.Current(0), sent);

  // The server after a restart vouches for version 2, but has not been asked about version 3.
  receipts.NoteSuccess(sent, ReceiptFor('a', 3));
  receipts.NoteSuccess(sent, ReceiptFor('b', 2));
  const auto both = receipts.Current(0);
  EXPECT_EQ(both.size(), 2U);
  EXPECT_FALSE(receipts.NoteLoss(sent));
  EXPECT_TRUE(receipts.NoteLoss(both));
  EXPECT_FALSE(receipts.NoteLoss(both));
}

}  // namespace
}  // namespace hashery
