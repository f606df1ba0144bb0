#include "engine/storage/replay.h"

#include <algorithm>

#include "engine/core/status.h"
#include "engine/storage/definition.h"

namespace hashery {
namespace {

// A flush that failed may have left the tail in memory only, marked as clean. Writing it again is
// the only way to have the next flush take it.
absl::Status SecureLog(File& log, FileHeader header, int64_t end) {
  constexpr int64_t kPiece = int64_t{1} << 20;
  std::vector<std::byte> buffer;
  for (int64_t offset = header.flushed; offset < end; offset += kPiece) {
    buffer.resize(std::min(kPiece, end - offset));
    HASHERY_RETURN_IF_ERROR(log.Read(offset, buffer));
    HASHERY_RETURN_IF_ERROR(log.Write(offset, buffer));
  }
  HASHERY_RETURN_IF_ERROR(log.Truncate(end));
  HASHERY_RETURN_IF_ERROR(log.Sync());
  if (header.flushed == end) return absl::OkStatus();
  header.flushed = end;
  return log.Write(0, BytesIn(header.Encode()));
}

}  // namespace

absl::Status Replay::ReadSession(const SessionFiles& files) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<uint64_t> snapshots,
                           files.Generations(FileKind::kSnapshot));
  if (snapshots.empty()) {
    return absl::DataLossError(absl::StrCat(QuotedPath(files.path()), " has lost its snapshot"));
  }
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                           files.Open(FileKind::kSnapshot, snapshots.back()));
  const std::string path = file->path();
  HASHERY_RETURN_IF_ERROR(ReadSnapshot(std::move(file)));
  if (generation() != snapshots.back()) return Damaged(path, 0, "it is of another generation");
  if (!HasLog(spec_->table.durability)) return absl::OkStatus();

  uint64_t next = generation();
  for (bool goes_on = true; goes_on; ++next) {
    HASHERY_ASSIGN_OR_RETURN(FrameReader log, OpenLog(files, next));
    HASHERY_ASSIGN_OR_RETURN(goes_on, ReadChanges(log));
    HASHERY_ASSIGN_OR_RETURN(const int64_t torn_bytes, log.CountTrailingBytes());
    logs_.push_back({log.header(), log.position(), torn_bytes});
  }
  // A log gets its first frame only when the end of the one before is on disk.
  HASHERY_ASSIGN_OR_RETURN(const std::vector<uint64_t> logs, files.Generations(FileKind::kLog));
  for (const uint64_t later : logs) {
    if (later < next) continue;
    HASHERY_ASSIGN_OR_RETURN(const FrameReader log, OpenLog(files, later));
    if (log.size() == FileHeader::kBytes) continue;
    return Damaged(files.path() + "/" + SessionFiles::NameOf(FileKind::kLog, next - 1),
                   logs_.back().end.offset, "it is cut short, and a later log has changes");
  }
  return absl::OkStatus();
}

absl::Status Replay::ReadSnapshot(std::unique_ptr<File> file) {
  const std::string path = file->path();
  HASHERY_ASSIGN_OR_RETURN(FrameReader reader,
                           FrameReader::Open(std::move(file), FileKind::kSnapshot));
  HASHERY_ASSIGN_OR_RETURN(const std::optional<Frame> first, reader.Next());
  if (!first || first->type != FrameType::kDefinition) {
    return Damaged(path, FileHeader::kBytes, first ? "it has no definition" : "it is cut short");
  }
  HASHERY_RETURN_IF_ERROR(BeginSnapshot(reader.header(), *first, path));
  HASHERY_ASSIGN_OR_RETURN(const bool is_whole, ReadChanges(reader));
  return is_whole ? absl::OkStatus() : Damaged(path, reader.size(), "it is cut short");
}

absl::Status Replay::BeginSnapshot(const FileHeader& header, const Frame& definition,
                                   const std::string& path) {
  snapshot_ = header;
  history_ = History({.epoch = snapshot_.session_id});
  absl::StatusOr<SessionSpec> spec = DecodeDefinition(definition.payload);
  if (!spec.ok()) return Damaged(path, definition.offset, spec.status().message());
  spec_ = *std::move(spec);
  arrays_.emplace(spec_->table);
  ledger_.emplace(spec_->table);
  return sink_.Begin(*spec_);
}

absl::StatusOr<FrameReader> Replay::OpenLog(const SessionFiles& files, uint64_t generation) const {
  absl::StatusOr<std::unique_ptr<File>> file = files.Open(FileKind::kLog, generation);
  if (absl::IsNotFound(file.status())) return absl::DataLossError(file.status().message());
  HASHERY_RETURN_IF_ERROR(file.status());
  HASHERY_ASSIGN_OR_RETURN(FrameReader log, FrameReader::Open(*std::move(file), FileKind::kLog));
  const FileHeader& header = log.header();
  if (header.session_id != session_id() || header.generation != generation ||
      header.flushed < FileHeader::kBytes) {
    return Damaged(log.file().path(), 0, "it is of another session or generation");
  }
  return log;
}

absl::StatusOr<bool> Replay::ReadChanges(FrameReader& reader) {
  const std::string path = reader.file().path();
  while (true) {
    HASHERY_ASSIGN_OR_RETURN(const std::optional<Frame> frame, reader.Next());
    if (!frame) return false;
    const int64_t end = reader.position().offset;
    if (frame->type == FrameType::kEnd) {
      HASHERY_ASSIGN_OR_RETURN(const int64_t trailing, reader.CountTrailingBytes());
      if (trailing == 0) return true;
      return Damaged(path, end, "there are bytes after its last frame");
    }
    HASHERY_RETURN_IF_ERROR(ApplyChange(*frame, path));
    HASHERY_RETURN_IF_ERROR(sink_.Advance(bytes_read_ += end - frame->offset));
  }
}

absl::Status Replay::ApplyChange(const Frame& frame, const std::string& path) {
  const auto damaged = [&](absl::string_view cause) { return Damaged(path, frame.offset, cause); };
  if (frame.type != FrameType::kChange) return damaged("a frame has the wrong type");
  const absl::StatusOr<std::vector<Effect>> effects = DecodeChange(frame.payload, *arrays_);
  if (!effects.ok()) return damaged(effects.status().message());
  for (const Effect& each : *effects) {
    if (const absl::Status fits = ledger_->Apply(each); !fits.ok()) return damaged(fits.message());
    if (const auto* write = std::get_if<effect::Write>(&each)) {
      HASHERY_RETURN_IF_ERROR(sink_.Write(*write, layout().end));
    } else if (const auto* change = std::get_if<effect::SetColumns>(&each)) {
      const absl::Status valid = Redefine(change->columns);
      HASHERY_RETURN_IF_ERROR(valid.ok() ? sink_.SetColumns(spec_->table)
                                         : damaged(valid.message()));
    } else if (const auto* steps = std::get_if<effect::SetSteps>(&each)) {
      spec_->table.columns[steps->column].steps = steps->steps;
    } else if (const auto* freeze = std::get_if<effect::SetFrozen>(&each)) {
      if (spec_->kind() != SessionKind::kTable) return damaged("it freezes what is not a table");
      spec_->frozen = freeze->frozen;
    } else if (std::holds_alternative<effect::Clear>(each)) {
      for (ColumnSpec& column : spec_->table.columns) column.steps = 0;
      if (arrays_->candidate_bytes() > 0) HASHERY_RETURN_IF_ERROR(sink_.ChangeCandidates({}));
    } else if (const auto* counts = std::get_if<effect::ChangeCandidates>(&each)) {
      HASHERY_RETURN_IF_ERROR(sink_.ChangeCandidates(*counts));
    } else if (const auto* set = std::get_if<effect::SetVersion>(&each)) {
      history_.Advance(set->version);
    } else if (const auto* remember = std::get_if<effect::Remember>(&each); remember && window_) {
      window_->Add(*remember);
    }
  }
  const int64_t max_rows = spec_->table.max_rows;
  if (max_rows > 0 && layout().size > max_rows) return damaged("it has more keys than max_rows");
  return absl::OkStatus();
}

absl::Status Replay::Redefine(const std::vector<ColumnSpec>& columns) {
  if (spec_->kind() != SessionKind::kTable) {
    return InvalidArgument("it changes the columns of ", Noun(spec_->kind()));
  }
  TableSpec changed = spec_->table;
  changed.columns = columns;
  HASHERY_RETURN_IF_ERROR(changed.Validate());
  for (const ColumnSpec& column : spec_->table.columns) {
    const auto kept = std::ranges::find(columns, column);
    if (kept == columns.end()) {
      ++drops_[column.name];
    } else if (kept->placement != column.placement) {
      has_moved_a_column_ = true;
    }
  }
  arrays_.emplace(changed);
  spec_->table = std::move(changed);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<AppendableFile>> Replay::ResumeLog(const SessionFiles& files) const {
  HASHERY_RETURN_IF_ERROR(files.SyncFolder());
  std::optional<AppendableFile> last;
  for (const Log& log : logs_) {
    HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                             files.Open(FileKind::kLog, log.header.generation, OpenMode::kUpdate));
    HASHERY_RETURN_IF_ERROR(SecureLog(*file, log.header, log.end.offset));
    last = {std::move(file), log.header, log.end};
  }
  files.KeepOnly(generation(), last ? last->header.generation : generation());
  files.RemoveDraft(FileKind::kSnapshot);
  files.RemoveDraft(FileKind::kLog);
  return last;
}

}  // namespace hashery
