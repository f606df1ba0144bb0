#include <algorithm>

#include "client/cli/commands.h"
#include "client/formats/file_format.h"
#include "client/formats/output.h"
#include "client/formats/records.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

struct Input {
  TableHandle table;
  formats::Records records;
};

// The whole file goes in one request, so a fault anywhere in it changes nothing.
absl::StatusOr<Input> ReadInput(const Context& context) {
  const Invocation& invocation = context.invocation;
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, context.client.Info());
  HASHERY_ASSIGN_OR_RETURN(TableHandle table, context.client.OpenTable(invocation.name));
  const formats::RecordOptions options{.key_column = invocation.key_column,
                                       .keys_only = invocation.command != Command::kTableInsert};
  HASHERY_ASSIGN_OR_RETURN(
      auto reader, formats::RecordReader::Open(invocation.files.front(), table.spec(), options));
  for (const std::string& note : reader.notes()) context.remarks << "note: " << note << '\n';
  HASHERY_ASSIGN_OR_RETURN(formats::Records records, reader.ReadAll(server.max_message_bytes));
  return Input{std::move(table), std::move(records)};
}

absl::StatusOr<KeyCounts> CountChanges(const TableHandle& table, const Tensor& changed) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, table.Size());
  return KeyCounts{.name = table.name(),
                   .keys = changed.length(),
                   .hits = std::ranges::count(changed.values<bool>(), true),
                   .size = size};
}

absl::Status WriteFound(const std::string& path, const Tensor& keys, const FindReply& reply,
                        const Tensor& found) {
  // A CSV line is one record; an array holds them all, and is named as in the clients.
  const bool plural = formats::Extension(path) == ".npz";
  std::vector<ColumnView> arrays = {{plural ? "keys" : "key", keys.view()},
                                    {plural ? "rows" : "row", reply.rows.view()},
                                    {"found", found.view()}};
  for (ColumnView& array : arrays) {
    while (reply.column(array.name) != nullptr) array.name = absl::StrCat("_", array.name);
  }
  for (const auto& [name, values] : reply.columns) arrays.push_back({name, values.view()});
  return formats::WriteArrays(path, arrays);
}

}  // namespace

absl::Status RunInsert(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(context));
  HASHERY_ASSIGN_OR_RETURN(const InsertReply reply, input.table.Insert(input.records.keys.view(),
                                                                       input.records.column_views(),
                                                                       context.invocation.insert));
  HASHERY_ASSIGN_OR_RETURN(const KeyCounts counts, CountChanges(input.table, reply.inserted));
  context.printer.Inserted(counts);
  return absl::OkStatus();
}

absl::Status RunFind(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(context));
  const Tensor& keys = input.records.keys;
  HASHERY_ASSIGN_OR_RETURN(const FindReply reply, input.table.Find(keys.view()));
  Tensor found{{DType::kBool, {keys.length()}}};
  for (int64_t i = 0; i < keys.length(); ++i) found.data += reply.found(i) ? '\1' : '\0';
  const KeyCounts counts{.name = input.table.name(),
                         .keys = keys.length(),
                         .hits = std::ranges::count(found.data, '\1')};

  const std::string& output = context.invocation.output;
  if (output.empty()) {
    context.printer.Found(counts, keys, reply);
    return absl::OkStatus();
  }
  HASHERY_RETURN_IF_ERROR(WriteFound(output, keys, reply, found));
  if (output != "-") context.printer.FoundAndWrote(counts, output);
  return absl::OkStatus();
}

absl::Status RunErase(const Context& context) {
  HASHERY_ASSIGN_OR_RETURN(const Input input, ReadInput(context));
  HASHERY_ASSIGN_OR_RETURN(const EraseReply reply, input.table.Erase(input.records.keys.view()));
  HASHERY_ASSIGN_OR_RETURN(const KeyCounts counts, CountChanges(input.table, reply.erased));
  context.printer.Erased(counts);
  return absl::OkStatus();
}

}  // namespace hashery::cli
