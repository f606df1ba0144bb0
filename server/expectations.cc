#include "server/expectations.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"
#include "proto/convert.h"

namespace hashery {
namespace {

const google::protobuf::Message& DefinitionIn(const v1::Session& session) {
  if (session.has_grid()) return session.grid();
  if (session.has_occupancy()) return session.occupancy();
  return session.table();
}

// As users type it: "sync" for DURABILITY_SYNC.
std::string OptionText(const google::protobuf::Message& definition,
                       const google::protobuf::FieldDescriptor* field) {
  std::string text;
  google::protobuf::TextFormat::PrintFieldValueToString(definition, field, -1, &text);
  return absl::AsciiStrToLower(text.substr(text.rfind('_') + 1));
}

// Leaves only what users define of the columns that `is_wanted` picks: nothing that training
// or a move changes.
void KeepComparedColumns(v1::Session& session,
                         absl::FunctionRef<bool(const std::string&)> is_wanted) {
  for (int i = session.table().columns_size() - 1; i >= 0; --i) {
    auto& columns = *session.mutable_table()->mutable_columns();
    columns[i].clear_steps();
    columns[i].clear_is_added();
    columns[i].clear_on_host();
    if (columns[i].is_state() || !is_wanted(columns[i].name())) columns.DeleteSubrange(i, 1);
  }
}

}  // namespace

absl::StatusOr<Expectation> FromProto(const v1::Expectation& message) {
  if (message.receipts_size() > Expectation::kMostReceipts) {
    return InvalidArgument("expect.receipts: got ", message.receipts_size(), ", expected at most ",
                           Expectation::kMostReceipts);
  }
  Expectation expect{.session_id = message.session_id(), .table_id = message.table_id()};
  for (const std::string& bytes : message.receipts()) {
    HASHERY_ASSIGN_OR_RETURN(expect.receipts.emplace_back(), Receipt::Decode(bytes));
  }
  return expect;
}

absl::StatusOr<RequiredOptions> RequiredOptions::Read(const v1::CreateSessionRequest& message,
                                                      const SessionSpec& spec) {
  RequiredOptions options;
  // Through the spec, so that an option that is left out equals its default.
  if (spec.kind() == SessionKind::kTable) ToProto(spec.table, options.wanted_.mutable_table());
  if (spec.grid) ToProto(*spec.grid, options.wanted_.mutable_grid());
  if (spec.occupancy) ToProto(*spec.occupancy, options.wanted_.mutable_occupancy());
  KeepComparedColumns(options.wanted_, [](const std::string& /*name*/) { return true; });
  const auto* definition = DefinitionIn(options.wanted_).GetDescriptor();
  for (const std::string& name : message.required_options()) {
    const auto* field = definition->FindFieldByName(name);
    if (field == nullptr) {
      return InvalidArgument("required_options: ", Quoted(name), " is no field of ",
                             definition->name());
    }
    if (std::ranges::count(options.fields_, field) == 0) options.fields_.push_back(field);
  }
  return options;
}

absl::Status RequiredOptions::Check(const SessionInfo& session) const {
  v1::Session described;
  ToProto(session, &described);
  // The request may lack columns that were added to the table.
  KeepComparedColumns(described, [this](const std::string& name) {
    return std::ranges::count(wanted_.table().columns(), name, &v1::ColumnSpec::name) > 0;
  });
  const google::protobuf::Message& present = DefinitionIn(described);
  const google::protobuf::Message& wanted = DefinitionIn(wanted_);
  for (const auto* field : fields_) {
    google::protobuf::util::MessageDifferencer differencer;
    const bool is_columns = field->name() == "columns";
    if (is_columns) differencer.TreatAsSet(field);
    if (differencer.CompareWithFields(present, wanted, {field}, {field})) continue;
    std::string difference = absl::StrCat("other ", is_columns ? "defaults" : field->name());
    if (!field->is_repeated() && field->message_type() == nullptr) {
      difference = absl::StrCat(field->name(), " ", OptionText(present, field),
                                ", and the request has ", OptionText(wanted, field));
    }
    return absl::AlreadyExistsError(
        absl::StrCat("a session named ", Quoted(session.name), " already exists with ", difference,
                     "; leave that option out to open it as it is, or delete it first"));
  }
  return absl::OkStatus();
}

}  // namespace hashery
