// table changes and publish.

#include <algorithm>
#include <chrono>
#include <thread>

#include "client/cli/commands/commands.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/table_writer.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

absl::Status CheckChanges(const Invocation& invocation) {
  HASHERY_RETURN_IF_ERROR(CheckExtension("--erased", invocation.changes.erased, {".csv", ".npz"}));
  return CheckExtension("--output", invocation.output, {".safetensors", ".csv", ".npz"});
}

absl::Status RunChanges(const Invocation& invocation, const Client& client) {
  const ChangeFlags& flags = invocation.changes;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table,
                           client.OpenTable(invocation.name, {.pin = true}));
  formats::TableDefinition definition{table.spec(), 0, client.shard_count()};
  std::vector<std::string> names(table.spec().columns.size());
  std::ranges::transform(table.spec().columns, names.begin(), &ColumnSpec::name);
  if (invocation.output.empty()) names.clear();
  HASHERY_ASSIGN_OR_RETURN(RowChangeReader reader, table.Changes(flags.since, {names}));
  const formats::WriteOptions options{.hex = invocation.records.hex};
  std::unique_ptr<formats::TableWriter> writer;
  if (!invocation.output.empty()) {
    HASHERY_ASSIGN_OR_RETURN(writer,
                             formats::TableWriter::Create(invocation.output, definition, options));
  }

  Progress progress;
  int64_t written = 0;
  // A server remembers only so many erased keys, so they fit in memory.
  Tensor erased{table.spec().key.Times(0)};
  int64_t& erased_count = erased.type.shape.front();
  while (true) {
    HASHERY_RETURN_IF_ERROR(progress.Show("reading", written + erased_count, 0, "keys"));
    HASHERY_ASSIGN_OR_RETURN(const std::optional<RowChanges> page, reader.Next());
    if (!page) break;
    if (writer) HASHERY_RETURN_IF_ERROR(writer->Append(page->view()));
    written += page->keys.length();
    erased_count += page->erased.length();
    erased.data.append(reinterpret_cast<const char*>(page->erased.data.data()),
                       page->erased.data.size());
  }
  if (writer) HASHERY_RETURN_IF_ERROR(writer->Finish(progress.OfBytes("writing")));
  if (!flags.erased.empty()) {
    const bool is_csv = formats::Extension(flags.erased) == ".csv";
    const bool has_hashes = table.spec().string_keys;
    const char* field = !is_csv ? "keys" : has_hashes ? "key_hash" : "key";
    HASHERY_RETURN_IF_ERROR(formats::WriteArrays(flags.erased, {{field, erased.view()}},
                                                 {.hex = options.hex || has_hashes}));
  }
  progress.Erase();
  return Print(invocation,
               {{"name", invocation.name},
                {"written", written},
                {"erased", erased_count},
                {"version", reader.version()}},
               absl::StrCat(Counted(written, "key"), " written and ", Grouped(erased_count),
                            " erased, up to version ", reader.version()));
}

absl::Status CheckPublish(const Invocation& invocation) {
  if (!invocation.changes.targets.empty()) return absl::OkStatus();
  return InvalidArgument("--to is required");
}

// A server that cannot be reached does not keep the others from their delta.
absl::Status PublishOnce(const Invocation& invocation, const Client& client,
                         std::vector<std::optional<Client>>& targets) {
  const ChangeFlags& flags = invocation.changes;
  ConnectOptions options = invocation.connect;
  if (flags.token) options.token = flags.token;
  // The next round is the retry, and waiting for one server would make it late for all.
  if (flags.every_seconds > 0) options.retry_time = {};
  absl::Status status;
  std::vector<Client> reached;
  for (size_t i = 0; i < targets.size(); ++i) {
    const absl::StatusOr<Client> target =
        targets[i] ? *targets[i] : Client::Connect(flags.targets[i], options);
    status.Update(WithContext(target.status(), "--to"));
    if (target.ok()) reached.push_back(targets[i].emplace(*target));
  }
  if (reached.empty()) return status;
  PublishOptions what{.name = invocation.new_name};
  if (!flags.columns.empty()) what.columns = flags.columns;
  HASHERY_ASSIGN_OR_RETURN(const PublishReply sent, client.Publish(invocation.name, reached, what));
  HASHERY_RETURN_IF_ERROR(status);
  HASHERY_RETURN_IF_ERROR(
      Print(invocation,
            {{"name", invocation.name},
             {"written", sent.written},
             {"erased", sent.erased},
             {"replaced", sent.replaced},
             {"version", sent.version}},
            absl::StrCat("published ", invocation.name, sent.replaced > 0 ? " whole" : "", ": ",
                         Counted(sent.written, "key"), " written and ", Grouped(sent.erased),
                         " erased, up to version ", sent.version)));
  return FlushOutput();
}

absl::Status RunPublish(const Invocation& invocation, const Client& client) {
  const ChangeFlags& flags = invocation.changes;
  std::vector<std::optional<Client>> targets(flags.targets.size());
  for (bool is_first = true;; is_first = false) {
    const auto start = std::chrono::steady_clock::now();
    absl::Status status = PublishOnce(invocation, client, targets);
    // A failure in the first round is taken for a mistake, unless a server is down.
    if (flags.every_seconds == 0 || (is_first && !status.ok() && !absl::IsUnavailable(status))) {
      return status;
    }
    if (!status.ok()) std::cerr << "warning: " << status.message() << '\n';
    std::this_thread::sleep_until(start + std::chrono::duration<double>(flags.every_seconds));
  }
}

}  // namespace

CommandSpec TableChangesCommand(Invocation& target) {
  return {"changes",
          RunChanges,
          "Show or save what has changed in a table since a version",
          "hashery table changes model\n"
          "  hashery table changes model --since VERSION -o written.npz --erased erased.npz",
          {NameFlag(target),
           {"--since", "VERSION", "What an earlier run printed (default: the empty table)",
            Text(target.changes.since)},
           OutputFlag(target, "Write the written rows to a .safetensors, .npz or .csv file"),
           {"--erased", "FILE", "Write the erased keys to a .npz or .csv file, to be applied first",
            Path(target.changes.erased)},
           Switch("--hex", "Write the keys in CSV as hex, which a spreadsheet keeps as text",
                  target.records.hex)},
          CheckChanges};
}

CommandSpec PublishCommand(Invocation& target) {
  ChangeFlags& flags = target.changes;
  return {
      "publish",
      RunPublish,
      "Make copies of a table on other servers equal to it",
      "hashery publish model --to serve-1:7411 --to serve-2:7411\n"
      "  hashery publish model --to serve-1:7411 --column embedding --every 10s",
      {NameFlag(target),
       {"--to", "ADDRESS", "A server, or shards with commas between them; may be repeated",
        Appended(flags.targets, ParseText), Occurs::kRepeated},
       {"--column", "NAME", "A column to copy; may be repeated (default: all but optimizer state)",
        Appended(flags.columns, ParseText), Occurs::kRepeated},
       {"--as", "NAME", "The copies' name (default: the table's)", Text(target.new_name)},
       {"--every", "TIME", "Go on publishing this often, such as 10s, through any failure",
        Parsed(flags.every_seconds, ParseTimeToLive)},
       {"--to-token-file",
        "FILE",
        "A file that holds the token for those servers (default: your own)",
        {Parsed(flags.token, ReadTokenFile).store, Offer::kFiles}}},
      CheckPublish};
}

}  // namespace hashery::cli
