// An import reads its file twice: once to check all of it, and once to send it.

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "client/cli/commands/batch_loader.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/conflicts.h"
#include "client/cli/flags/file_flags.h"
#include "client/cli/printing/progress.h"
#include "client/cli/printing/value_text.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/training.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

using formats::RecordReader;
using formats::Records;

constexpr int64_t kBatchBytes = int64_t{8} << 20;
// Records whose rows do not rise are sorted in memory, up to this size.
constexpr int64_t kLargestSortedBytes = int64_t{256} << 20;
constexpr int64_t kNoRow = std::numeric_limits<int64_t>::max();
constexpr absl::string_view kRenumberAdvice = "pass --renumber to leave the file's rows out";

class Import {
 public:
  Import(const Invocation& invocation, const Client& client, formats::RecordFile file)
      : invocation_(invocation),
        client_(client),
        name_(invocation.name),
        file_name_(formats::DisplayName(invocation.files.front())),
        file_(std::move(file)),
        shards_(client.shard_count()),
        options_(invocation.records) {}

  absl::Status Run() {
    HASHERY_RETURN_IF_ERROR(ChooseTable());
    HASHERY_RETURN_IF_ERROR(CheckFile());
    if (!rows_rise_) HASHERY_RETURN_IF_ERROR(SortByRow());
    HASHERY_RETURN_IF_ERROR(existing_ ? FillExistingTable(*existing_) : FillNewTable());
    NoteHowItWent();
    return Print(invocation_,
                 {{"name", name_},
                  {"keys", records_},
                  {"inserted", inserted_},
                  {"size", filled_.size},
                  {"created", !existing_},
                  {"rows_kept", rows_kept_}},
                 absl::StrCat(existing_ ? "" : "created " + name_ + "; ", "imported ",
                              Counted(records_, "record"), " with ", Counted(inserted_, "new key"),
                              rows_kept_ ? ", keeping rows; " : ", as ordinary inserts; ", name_,
                              " holds ", Grouped(filled_.size)));
  }

 private:
  absl::Status ChooseTable() {
    HASHERY_ASSIGN_OR_RETURN(const auto stored, file_.StoredDefinition());
    if (stored) end_row_ = stored->end_row;
    const absl::StatusOr<TableHandle> table = client_.OpenTable(name_, {.pin = true});
    if (table.ok()) {
      existing_ = *table;
      spec_ = table->spec();
      if (invocation_.durability.value_or(spec_.durability) != spec_.durability) {
        return absl::AlreadyExistsError(absl::StrCat(
            "table ", Quoted(name_), " already exists, with the durability ",
            Name(spec_.durability), "; leave out --durability, or choose another name"));
      }
      // Only a new table can be given a count of steps.
      if (stored && HasOptimizerState(stored->spec) && !invocation_.no_state) {
        return absl::AlreadyExistsError(absl::StrCat(
            "table ", Quoted(name_), " already exists, and only a new table can take the ",
            "optimizer state in ", file_name_, "; import it as NEW and run `hashery rename NEW ",
            name_, " --replace`, or pass --no-state to import the values alone"));
      }
    } else if (!absl::IsNotFound(table.status())) {
      return table.status();
    } else if (stored) {
      spec_ = invocation_.no_state ? WithoutTraining(stored->spec) : stored->spec;
    } else {
      HASHERY_ASSIGN_OR_RETURN(const auto inferred, file_.InferTable(options_));
      if (!inferred) {
        return absl::NotFoundError(absl::StrCat("there is no table ", Quoted(name_), ", and ",
                                                file_name_,
                                                " does not say which types it should have"));
      }
      spec_ = *inferred;
    }
    spec_.durability = invocation_.durability.value_or(spec_.durability);
    options_.keep_strings = true;
    options_.rows = invocation_.renumber ? formats::RowField::kSkip : formats::RowField::kRead;
    if (existing_ && existing_->description().size > 0) {
      LeaveRowsOut("it already had keys");
    } else if (stored && stored->shards != shards_) {
      LeaveRowsOut(absl::StrCat("it has ", Counted(shards_, "shard"), ", and the exported one had ",
                                stored->shards));
    }

    HASHERY_ASSIGN_OR_RETURN(const ServerInfo server, client_.Info());
    batch_size_ = RowsInBatch(spec_, server, kBatchBytes);
    // An insert never evicts its own keys, and all of a batch may belong in one shard.
    if (spec_.when_full == WhenFull::kEvict) {
      batch_size_ = std::clamp<int64_t>(spec_.max_rows / shards_, 1, batch_size_);
    }
    return absl::OkStatus();
  }

  void LeaveRowsOut(std::string reason) {
    options_.rows = formats::RowField::kSkip;
    why_new_rows_ = std::move(reason);
    rows_kept_ = false;
    rows_rise_ = true;
    lowest_row_ = kNoRow;
  }

  absl::Status CheckFile() {
    HASHERY_ASSIGN_OR_RETURN(RecordReader reader, RecordReader::Open(file_, spec_, options_));
    PrintNotes(reader.notes());
    bool rows_fit = true;
    // A new table is discarded if a conflict shows while it is filled, so it needs no check here.
    FileConflicts repeats(invocation_);
    for (std::vector<int64_t> last_rows(shards_, -1);;) {
      HASHERY_RETURN_IF_ERROR(progress_.Show("checking", records_, 0, "records"));
      HASHERY_ASSIGN_OR_RETURN(const Records batch, reader.Next(batch_size_));
      rows_kept_ = batch.rows.has_value();
      if (batch.size() == 0) break;
      if (batch.rows && rows_fit) {
        HASHERY_ASSIGN_OR_RETURN(rows_fit, CheckRows(batch, last_rows));
      }
      if (existing_) HASHERY_RETURN_IF_ERROR(repeats.Add(batch));
      if (existing_ && existing_->description().size > 0) {
        HASHERY_RETURN_IF_ERROR(TableConflicts(invocation_, *existing_).Check(batch));
      }
      records_ += batch.size();
    }
    HASHERY_RETURN_IF_ERROR(repeats.Finish());
    if (!rows_fit) LeaveRowsOut(absl::StrCat("the file's are not those of ", shards_, " shards"));
    progress_.Erase();
    NoteBlankKeys(reader);
    return absl::OkStatus();
  }

  // Whether each row is one of its key's shard. `last_rows` has each shard's so far, since rows
  // need only rise within a shard.
  absl::StatusOr<bool> CheckRows(const Records& batch, std::vector<int64_t>& last_rows) {
    const std::span<const int64_t> rows = batch.rows->values<int64_t>();
    const std::span<const std::byte> keys = batch.keys.view().data;
    const int64_t key_bytes = spec_.key.bytes();
    for (int64_t i = 0; i < batch.size(); ++i) {
      const int64_t row = rows[i];
      if (row < 0 || row >= kMaxRows * shards_) {
        return InvalidArgument(file_name_, ": record ", records_ + i + 1, ": got the row ", row,
                               ", expected 0 to ", kMaxRows * shards_ - 1, "; ", kRenumberAdvice);
      }
      const int shard = ShardOfKey(keys.subspan(i * key_bytes, key_bytes), shards_);
      if (row % shards_ != shard) return false;
      rows_rise_ = rows_rise_ && row > last_rows[shard];
      lowest_row_ = std::min(lowest_row_, row);
      last_rows[shard] = row;
    }
    return true;
  }

  absl::Status SortByRow() {
    HASHERY_ASSIGN_OR_RETURN(RecordReader reader, RecordReader::Open(file_, spec_, options_));
    absl::StatusOr<Records> all = reader.ReadAll(kLargestSortedBytes);
    if (absl::IsResourceExhausted(all.status())) {
      return InvalidArgument(file_name_, ": its rows do not rise, and it has more than ",
                             FormatByteSize(kLargestSortedBytes),
                             " of records; sort it by row, or ", kRenumberAdvice);
    }
    HASHERY_ASSIGN_OR_RETURN(unsorted_, std::move(all));
    if (!unsorted_.rows) return FileChanged();
    const std::span<const int64_t> rows = unsorted_.rows->values<int64_t>();
    const auto row_at = [rows](int64_t position) { return rows[position]; };
    order_.resize(rows.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, row_at);
    if (const auto twin = std::ranges::adjacent_find(order_, {}, row_at); twin != order_.end()) {
      return InvalidArgument(file_name_, ": records ", std::min(twin[0], twin[1]) + 1, " and ",
                             std::max(twin[0], twin[1]) + 1, " both have the row ", rows[*twin],
                             "; change one, or ", kRenumberAdvice);
    }
    return absl::OkStatus();
  }

  absl::Status FillExistingTable(const TableHandle& table) {
    int64_t end_row = table.description().end_row;
    // Unlike a clear, this cannot lose a key that another client has inserted meanwhile.
    if (lowest_row_ < end_row && spec_.reuse_rows) {
      HASHERY_ASSIGN_OR_RETURN(const TableStats stats, table.Shrink());
      end_row = stats.end_row;
    }
    if (lowest_row_ < end_row) {
      return absl::FailedPreconditionError(
          absl::StrCat("table ", Quoted(name_), " has already handed out the rows below ", end_row,
                       ", and ", file_name_, " starts at row ", lowest_row_,
                       "; run `hashery clear ", name_, "` first, or ", kRenumberAdvice));
    }
    BatchLoader loader(invocation_, table, shards_);
    absl::Status status = Fill(table, loader);
    if (status.ok()) return status;
    return WithLoadSoFar(
        status, absl::StrCat("the first ", Grouped(loader.loaded()), " of ",
                             Counted(records_, "record"), rows_rise_ ? "" : " by row", " went in",
                             loader.uncertain() == 0
                                 ? ", and no others"
                                 : absl::StrCat(", and the next ", Grouped(loader.uncertain()),
                                                " may have")));
  }

  // Under a temporary name, so that nobody sees it half full.
  absl::Status FillNewTable() {
    const std::string suffix = absl::StrCat(".import-", absl::Hex(std::random_device()()));
    const std::string temporary = name_.substr(0, kMaxNameLength - suffix.size()) + suffix;
    const absl::StatusOr<TableHandle> table = client_.CreateTable(temporary, spec_);
    // Only shards can be created in part.
    if (!table.ok() && shards_ == 1) return table.status();
    absl::Status status = table.ok() ? FillWithoutLoss(*table) : table.status();
    if (status.ok()) {
      status = table->Rename(name_);
      if (status.ok()) return status;
      if (ReachedSomeShard(status)) {
        return WithOutcome(status, absl::StrCat("every record is in, and `hashery rename ",
                                                temporary, " ", name_, "` ends the import"));
      }
    }
    const absl::Status deleted = client_.Delete(temporary);
    return WithOutcome(status, deleted.ok() || absl::IsNotFound(deleted)
                                   ? "nothing was imported"
                                   : absl::StrCat("a part may be left, which `hashery rm ",
                                                  temporary, "` deletes"));
  }

  // Keys that fitted in the exported table may be too many for one of other shards.
  absl::Status FillWithoutLoss(const TableHandle& table) {
    BatchLoader loader(invocation_, table, shards_);
    HASHERY_RETURN_IF_ERROR(Fill(table, loader));
    if (filled_.evicted == 0) return absl::OkStatus();
    return ResourceExhausted(
        Counted(filled_.evicted, "key"), " would be evicted under the file's max_rows of ",
        Grouped(spec_.max_rows), shards_ > 1 ? ", which the shards share evenly" : "",
        "; create the table first, with a higher --max-rows or to accept that");
  }

  absl::Status Fill(const TableHandle& table, BatchLoader& loader) {
    HASHERY_ASSIGN_OR_RETURN(RecordReader reader, RecordReader::Open(file_, spec_, options_));
    for (;;) {
      HASHERY_RETURN_IF_ERROR(progress_.Show("importing", loader.loaded(), records_, "records"));
      HASHERY_ASSIGN_OR_RETURN(const Records batch,
                               rows_rise_ ? reader.Next(batch_size_) : NextSorted(loader.loaded()));
      if (batch.size() > 0) {
        HASHERY_RETURN_IF_ERROR(loader.Load(batch));
        continue;
      }
      if (loader.loaded() != records_) return FileChanged();
      inserted_ = loader.inserted();
      if (batch.rows) {
        HASHERY_RETURN_IF_ERROR(
            table.ImportRows({batch.rows->view(), batch.keys.view()}, {.end_row = end_row_}));
      }
      HASHERY_ASSIGN_OR_RETURN(filled_, client_.Describe(table.name()));
      // Unlike Describe, a call on the handle fails if the records have been lost meanwhile.
      return table.Size().status();
    }
  }

  absl::StatusOr<Records> NextSorted(int64_t start) const {
    return Gather(unsorted_, std::span(order_).subspan(
                                 start, std::min(batch_size_, std::ssize(order_) - start)));
  }

  void NoteHowItWent() {
    progress_.Erase();
    if (rows_kept_ && inserted_ < records_) {
      std::cerr << "note: " << Counted(records_ - inserted_, "record")
                << " repeated a key, which keeps its lowest row\n";
    } else if (!rows_kept_ && !invocation_.renumber) {
      std::cerr << "note: the table chose the rows, since " << why_new_rows_ << '\n';
    }
    if (existing_ && filled_.evicted > existing_->description().evicted) {
      std::cerr << "warning: the table evicted "
                << Counted(filled_.evicted - existing_->description().evicted, "key")
                << " meanwhile, to stay within its --max-rows\n";
    }
  }

  absl::Status FileChanged() const {
    return InvalidArgument(file_name_, ": the file changed while it was being read");
  }

  const Invocation& invocation_;
  const Client& client_;
  const std::string name_;
  const std::string file_name_;
  const formats::RecordFile file_;
  const int shards_;
  formats::RecordOptions options_;
  Progress progress_;

  std::optional<TableHandle> existing_;
  TableSpec spec_;
  int64_t end_row_ = 0;  // As the file gives it.
  int64_t batch_size_ = 1;

  std::string why_new_rows_ = "the file has none";
  bool rows_rise_ = true;  // Within each shard.
  int64_t lowest_row_ = kNoRow;
  // Where the rows do not rise: the whole file, and its positions in row order.
  Records unsorted_;
  std::vector<int64_t> order_;

  int64_t records_ = 0;  // In the file.
  int64_t inserted_ = 0;
  bool rows_kept_ = false;
  SessionInfo filled_;  // The table after the import.
};

absl::Status RunImport(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(auto file, formats::RecordFile::Open(invocation.files.front()));
  return Import(invocation, client, std::move(file)).Run();
}

}  // namespace

CommandSpec TableImportCommand(Invocation& target) {
  const Flag renumber = Switch(
      "--renumber", "Leave the file's rows out, and insert its keys in order", target.renumber);
  const Flag no_state =
      Switch("--no-state", "Leave out the file's optimizer state", target.no_state);
  Flag durability = DurabilityFlag(target);
  durability.help =
      "For a missing table: sync, async, snapshot or none (default: the file's, or sync)";
  return {"import", RunImport,
          "Load a file of any size; an empty or missing table keeps the file's rows",
          "hashery table import users users.safetensors\n"
          "  hashery table import ids clicks.csv --key-column C1 --hex --skip-blank-keys",
          WithRecords(target, {OnConflictFlag(target), IgnoreExtraFieldsFlag(target), renumber,
                               no_state, durability})};
}

}  // namespace hashery::cli
