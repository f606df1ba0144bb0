// The client knows each call only by what the .proto files declare, so a declaration that is
// missing or does not fit its message fails here.
#include <set>

#include "client/cpp/calls/dispatch.h"
#include "client/cpp/calls/totals.h"
#include "google/protobuf/text_format.h"
#include "proto/convert.h"
#include "proto/operations.h"
#include "tests/client/shards_fixture.h"

namespace hashery {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Call = v1::CallTraits;
using Traits = v1::FieldTraits;

struct NestedField {
  const FieldDescriptor* field;
  Traits::Layout layout;  // Its own, or that of a field around it.
};

// Every field of the type, also in the messages inside it, apart from those of tensors.
std::vector<NestedField> FieldsWithin(const Descriptor& type,
                                      Traits::Layout outer = Traits::LAYOUT_UNSPECIFIED) {
  std::vector<NestedField> fields;
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    const auto layout = outer != Traits::LAYOUT_UNSPECIFIED ? outer : TraitsOf(*field).layout();
    fields.push_back({field, layout});
    const Descriptor* inner = field->message_type();
    if (inner == nullptr || inner == v1::Tensor::descriptor()) continue;
    for (const NestedField& nested : FieldsWithin(*inner, layout)) fields.push_back(nested);
  }
  return fields;
}

std::vector<const FieldDescriptor*> EveryOperation() {
  const auto& requests = *v1::Operation::descriptor()->FindOneofByName("request");
  std::vector<const FieldDescriptor*> kinds(requests.field_count());
  for (int i = 0; i < requests.field_count(); ++i) kinds[i] = requests.field(i);
  return kinds;
}

class DeclarationTest : public ::testing::TestWithParam<const FieldDescriptor*> {
 protected:
  void SetUp() override {
    const FieldDescriptor* reply =
        v1::Outcome::descriptor()->FindFieldByNumber(GetParam()->number());
    ASSERT_TRUE(reply != nullptr && reply->name() == GetParam()->name())
        << "Outcome needs a reply with the name and the number of the request";
  }
  const Declaration& declared() const { return DeclarationOf(GetParam()->number()); }
  std::vector<NestedField> request_fields() const {
    return FieldsWithin(*declared().request->message_type());
  }
  std::vector<NestedField> reply_fields() const {
    return FieldsWithin(*declared().reply->message_type());
  }
  std::vector<NestedField> all_fields() const {
    std::vector<NestedField> fields = request_fields();
    for (const NestedField& nested : reply_fields()) fields.push_back(nested);
    return fields;
  }
  bool is_scattered() const {
    return declared().traits.route() == Call::BY_KEY || declared().traits.route() == Call::BY_ROW;
  }
};

INSTANTIATE_TEST_SUITE_P(Of, DeclarationTest, ::testing::ValuesIn(EveryOperation()),
                         [](const auto& each) { return std::string(each.param->name()); });

TEST_P(DeclarationTest, HasAnEffectAndARoute) {
  EXPECT_NE(declared().traits.effect(), Call::EFFECT_UNSPECIFIED);
  EXPECT_NE(declared().traits.route(), Call::ROUTE_UNSPECIFIED);
}

TEST_P(DeclarationTest, HasARequestIdIfAndOnlyIfItCanBeAWrite) {
  const Declaration& one =
      declared().entries != nullptr ? DeclarationOf(declared().entry_number) : declared();
  EXPECT_EQ(one.request_id != nullptr,
            declared().traits.effect() == Call::WRITE || one.makes_write != nullptr);
}

TEST_P(DeclarationTest, FieldsThatClientsFindByNameHaveTheirNamesAndTypes) {
  const Descriptor& request = *declared().request->message_type();
  for (int i = 0; i < request.field_count(); ++i) {
    const FieldDescriptor* field = request.field(i);
    SCOPED_TRACE(field->full_name());
    EXPECT_EQ(field == declared().request_id, field->message_type() == v1::RequestId::descriptor());
    EXPECT_EQ(field == declared().shard, field->message_type() == v1::Shard::descriptor());
    EXPECT_EQ(field == declared().expect, field->message_type() == v1::Expectation::descriptor());
  }
}

TEST_P(DeclarationTest, CallOnASessionTakesReceiptsAndGivesOne) {
  const int number = GetParam()->number();
  if (declared().name == nullptr || number == v1::Operation::kCreateSession) return;
  EXPECT_NE(declared().expect, nullptr);
  EXPECT_EQ(declared().receipt != nullptr, number != v1::Operation::kDeleteSession);
}

TEST_P(DeclarationTest, EveryTensorHasALayout) {
  for (const auto& [field, layout] : all_fields()) {
    if (field->message_type() != v1::Tensor::descriptor()) continue;
    EXPECT_NE(layout, Traits::LAYOUT_UNSPECIFIED) << field->full_name();
    if (field->name() == "rows") {
      EXPECT_EQ(TraitsOf(*field).content(), Traits::ROWS) << field->full_name();
    }
  }
}

TEST_P(DeclarationTest, EveryTotalIsOfATypeThatItsRuleTakes) {
  for (const auto& [field, layout] : all_fields()) {
    const Traits::Total total = TraitsOf(*field).total();
    if (total == Traits::TOTAL_UNSPECIFIED) continue;
    std::set types = {FieldDescriptor::TYPE_INT64};
    if (total == Traits::HIGHEST || total == Traits::LOWEST)
      types.insert(FieldDescriptor::TYPE_BOOL);
    if (total == Traits::DISTINCT) types = {FieldDescriptor::TYPE_STRING};
    if (total == Traits::MEAN_BY_CAPACITY) types = {FieldDescriptor::TYPE_DOUBLE};
    EXPECT_TRUE(types.contains(field->type())) << field->full_name();
    EXPECT_TRUE(!field->is_repeated() || total == Traits::SUM) << field->full_name();
  }
}

TEST_P(DeclarationTest, EveryCountInAReplyThatIsJoinedHasATotal) {
  if (!declared().traits.splits() && !is_scattered() &&
      declared().traits.route() != Call::EVERY_SHARD) {
    return;
  }
  for (const auto& [field, layout] : reply_fields()) {
    // Grids and maps are never sharded, a shape is no count, and all shards count the same steps.
    const Descriptor* holder = field->containing_type();
    if (holder == v1::OccupancySpec::descriptor() || holder == v1::ColumnSpec::descriptor())
      continue;
    if (holder == v1::GridSpec::descriptor() || holder == v1::TensorType::descriptor()) continue;
    // Every shard has the same threshold.
    if (field->type() != FieldDescriptor::TYPE_INT64 || field->name() == "admit_after") continue;
    EXPECT_NE(TraitsOf(*field).total(), Traits::TOTAL_UNSPECIFIED) << field->full_name();
  }
}

TEST_P(DeclarationTest, CallThatIsDividedHasElementsAndSplitsForAnySegments) {
  if (!declared().traits.splits() && !is_scattered()) return;
  EXPECT_NE(declared().name, nullptr);
  EXPECT_FALSE(declared().inputs.empty());
  for (const auto& [field, layout] : all_fields()) {
    if (layout != Traits::PER_SEGMENT) continue;
    EXPECT_NE(declared().request->message_type()->FindFieldByName("row_splits"), nullptr);
    const int number = GetParam()->number();
    EXPECT_TRUE(!is_scattered() || number == v1::Operation::kPool ||
                number == v1::Operation::kUpdate)
        << field->full_name() << ": ShardedBags knows only the segments of these two";
  }
}

TEST_P(DeclarationTest, CallThatIsScatteredNamesItsShardAndStartsWithItsKeysOrRows) {
  if (declared().traits.route() == Call::CUSTOM) return;
  EXPECT_EQ(declared().shard != nullptr, is_scattered());
  if (!is_scattered()) return;
  ASSERT_FALSE(declared().inputs.empty());
  const TensorField* first = &declared().inputs.front();
  while (!first->inner.empty()) first = &first->inner.front();
  EXPECT_EQ(first->content,
            declared().traits.route() == Call::BY_KEY ? Traits::KEYS : Traits::ROWS);
}

TEST_P(DeclarationTest, CallForEveryShardHasNoTensorsToDivideOrJoin) {
  if (declared().traits.route() != Call::EVERY_SHARD) return;
  EXPECT_TRUE(declared().inputs.empty());
  EXPECT_TRUE(declared().outputs.empty());
}

// Gives every field, at any depth, a value of its own that is not the default. An enum gets its
// last value, a list three entries, and a oneof its last field.
void FillEveryField(google::protobuf::Message& message, int& number) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    int count = !field->is_repeated() ? 1 : field->name() == "pose" ? 12 : 3;
    if (field->name() == "clamp") count = 2;
    for (int entry = 0; entry < count; ++entry) {
      if (field->message_type() != nullptr) {
        FillEveryField(field->is_repeated() ? *reflection.AddMessage(&message, field)
                                            : *reflection.MutableMessage(&message, field),
                       number);
        continue;
      }
      std::string text = absl::StrCat(++number);
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) text = "'" + text + "'";
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) text = "true";
      if (const auto* words = field->enum_type()) text = absl::StrCat(words->value_count() - 1);
      ASSERT_TRUE(google::protobuf::TextFormat::ParseFieldValueFromString(text, field, &message));
    }
  }
}

// `leave_out` clears the fields that the message's struct does not stand for.
template <typename Message>
void ExpectRoundTrip(void (*leave_out)(Message&) = [](Message&) {}) {
  Message full;
  int number = 0;
  FillEveryField(full, number);
  leave_out(full);
  Message back;
  const auto value = FromProto(full);
  if constexpr (requires { value.status(); }) {
    ASSERT_OK(value.status());
    ToProto(*value, &back);
  } else {
    ToProto(value, &back);
  }
  EXPECT_EQ(back.SerializeAsString(), full.SerializeAsString()) << full.GetTypeName();
}

TEST(ConversionTest, EveryFieldOfAMessageSurvivesTheWayThroughItsStruct) {
  ExpectRoundTrip<v1::RequestId>();
  ExpectRoundTrip<v1::TableSpec>();
  ExpectRoundTrip<v1::TableStats>([](v1::TableStats& stats) { stats.clear_receipt(); });
  ExpectRoundTrip<v1::GridSpec>();
  ExpectRoundTrip<v1::Session>();
  ExpectRoundTrip<v1::OccupancySpec>();
  ExpectRoundTrip<v1::CellFilter>();
  ExpectRoundTrip<v1::VoxelFilter>();
  ExpectRoundTrip<v1::VoxelizeSettings>();
  ExpectRoundTrip<v1::Dropped>();
  ExpectRoundTrip<v1::ServerInfo>([](v1::ServerInfo& info) { info.clear_same_host(); });
  ExpectRoundTrip<v1::InsertPointsResponse>(
      [](v1::InsertPointsResponse& reply) { reply.clear_receipt(); });
  ExpectRoundTrip<v1::InsertPointsRequest>([](v1::InsertPointsRequest& request) {
    request.clear_name();
    request.clear_points();
    request.clear_request_id();
    request.clear_expect();
  });
}

TEST(TotalsTest, EachFieldFollowsItsDeclaredRule) {
  std::vector<internal::Answer> stats(2);
  ToProto(TableStats{.size = 1, .capacity = 10, .end_row = 4, .load = 1, .probe_lengths = {1}},
          stats[0].outcome.mutable_get_stats());
  ToProto(TableStats{.size = 2, .capacity = 30, .end_row = 3, .load = 2, .probe_lengths = {1, 5}},
          stats[1].outcome.mutable_get_stats());
  TotalIntoFirst(stats);
  const v1::TableStats& table = stats[0].outcome.get_stats();
  EXPECT_EQ(table.size(), 3);
  EXPECT_EQ(table.end_row(), 7);
  EXPECT_EQ(table.load(), 1.75);
  EXPECT_THAT(table.probe_lengths(), ElementsAre(2, 5));

  std::vector<internal::Answer> infos(3);
  for (int i = 0; i < 3; ++i) {
    ToProto(ServerInfo{.device = i == 1 ? "cuda:0" : "cpu",
                       .memory_limit_bytes = 5,
                       .max_message_bytes = 10 - i % 2,
                       .sessions = i % 2,
                       .session_memory_limit_bytes = i,
                       .limits = {.streams = INT64_MAX}},
            infos[i].outcome.mutable_get_server_info());
  }
  TotalIntoFirst(infos);
  const v1::ServerInfo& servers = infos[0].outcome.get_server_info();
  EXPECT_EQ(servers.device(), "cpu, cuda:0");
  EXPECT_EQ(servers.memory_limit_bytes(), 15);
  EXPECT_EQ(servers.session_memory_limit_bytes(), 0);
  EXPECT_EQ(servers.max_message_bytes(), 9);
  EXPECT_EQ(servers.sessions(), 1);
  EXPECT_EQ(servers.limits().streams(), INT64_MAX);
}

using AdministerTest = ThreeShardsTest;

TEST_F(AdministerTest, WriteThatIsAnsweredWithASessionReachesEveryShardAndRedescribesTheHandle) {
  Start();
  ASSERT_OK(users_->Insert(Counting(100)));
  ASSERT_OK_AND_ASSIGN(const auto servers, internal::Servers::Open(client_->address(), options_));
  ASSERT_OK_AND_ASSIGN(const auto shards, OpenTableOn(*servers, "users"));
  const internal::SharedSession handle = servers->Remember(shards);
  const SessionInfo& before = handle->description();

  v1::Operation clear;
  clear.mutable_clear_session();
  ASSERT_OK(Administer(servers, handle, clear));

  EXPECT_EQ(users_->Size().value(), 0);
  EXPECT_EQ(handle->description().size, 0);
  EXPECT_EQ(handle->description().id, before.id);
  EXPECT_EQ(handle->table().shard, Shard());
  // A reference from before stays good, and a reply that comes late changes nothing.
  EXPECT_EQ(before.size, 100);
  handle->Redescribe(before);
  EXPECT_EQ(handle->description().size, 0);
}

}  // namespace
}  // namespace hashery
