#include "engine/storage/backup.h"

#include "engine/core/status.h"

namespace hashery {

absl::StatusOr<Backup> Backup::OfSnapshot(std::unique_ptr<File> snapshot) {
  HASHERY_ASSIGN_OR_RETURN(FrameReader reader,
                           FrameReader::Open(std::move(snapshot), FileKind::kSnapshot));
  Backup backup;
  backup.parts_.push_back(std::move(reader));
  return backup;
}

absl::StatusOr<Backup> Backup::OfLoggedSession(const SessionFiles& files, uint64_t generation,
                                               int64_t length) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<uint64_t> snapshots,
                           files.Generations(FileKind::kSnapshot));
  const uint64_t first = snapshots.empty() ? generation : snapshots.back();
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file, files.Open(FileKind::kSnapshot, first));
  HASHERY_ASSIGN_OR_RETURN(Backup backup, OfSnapshot(std::move(file)));
  for (uint64_t next = first; next <= generation; ++next) {
    HASHERY_ASSIGN_OR_RETURN(file, files.Open(FileKind::kLog, next));
    HASHERY_ASSIGN_OR_RETURN(
        FrameReader log,
        FrameReader::Open(std::move(file), FileKind::kLog,
                          next == generation ? std::optional(length) : std::nullopt));
    backup.parts_.push_back(std::move(log));
  }
  return backup;
}

int64_t Backup::estimated_bytes() const {
  int64_t bytes = 0;
  for (const FrameReader& part : parts_) bytes += part.size();
  return bytes;
}

absl::Status Backup::WriteTo(const std::function<absl::Status(Bytes)>& output) && {
  const FileHeader header{FileKind::kSnapshot, parts_.front().header().session_id, 1};
  HASHERY_RETURN_IF_ERROR(output(BytesIn(header.Encode())));
  FrameWriter frames([&](int64_t /*offset*/, Bytes piece) { return output(piece); });
  for (FrameReader& part : parts_) {
    const bool is_open_log = parts_.size() > 1 && &part == &parts_.back();
    while (true) {
      HASHERY_ASSIGN_OR_RETURN(const std::optional<Frame> frame, part.Next());
      if (!frame && !is_open_log) {
        return Damaged(part.file().path(), part.position().offset, "it is cut short");
      }
      if (!frame || frame->type == FrameType::kEnd) break;
      HASHERY_RETURN_IF_ERROR(frames.Add(frame->type, frame->payload));
    }
  }
  HASHERY_RETURN_IF_ERROR(frames.Add(Record(FrameType::kEnd)));
  return frames.Flush();
}

}  // namespace hashery
