#include "engine/replication/log_run.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/core/status.h"

namespace hashery::replication {
namespace {

// What it costs to pass over a frame, in bytes read.
constexpr int64_t kMostBytesOfSkip = int64_t{64} << 10;

}  // namespace

// A commit's last effect sets its version, so the search reads only the end of each frame.
LogRun::LogRun(std::shared_ptr<const SessionFiles> files, const SessionVersion& after,
               uint64_t generation, int64_t length)
    : files_(std::move(files)), generation_(generation), length_(length) {
  Record ending(FrameType::kChange);
  AddEffect(ending, effect::SetVersion{after});
  for (const Bytes part : ending.Parts()) AppendBytes(sought_, part);
}

absl::Status LogRun::Open() {
  is_open_ = true;
  for (uint64_t generation = generation_; generation > 0; --generation) {
    absl::StatusOr<std::unique_ptr<File>> file = files_->Open(FileKind::kLog, generation);
    if (absl::IsNotFound(file.status())) break;
    HASHERY_RETURN_IF_ERROR(file.status());
    const auto limit = generation == generation_ ? std::optional(length_) : std::nullopt;
    HASHERY_ASSIGN_OR_RETURN(FrameReader log,
                             FrameReader::Open(*std::move(file), FileKind::kLog, limit));
    logs_.push_front(std::move(log));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Record>> LogRun::Next(int64_t bytes) {
  if (!is_open_) HASHERY_RETURN_IF_ERROR(Open());
  std::vector<Record> records;
  while (bytes > 0 && !logs_.empty()) {
    FrameReader& log = logs_.front();
    HASHERY_ASSIGN_OR_RETURN(const std::optional<Frame> frame,
                             sought_.empty() ? log.Next() : log.Next(std::ssize(sought_)));
    if (!frame && logs_.size() > 1) {
      return Damaged(log.file().path(), log.position().offset, "it is cut short");
    }
    if (!frame || frame->type == FrameType::kEnd) {
      logs_.pop_front();
    } else if (sought_.empty()) {
      records.emplace_back(FrameType::kChange).AddBytes(frame->payload, log.payload_owner());
      bytes -= records.back().frame_bytes();
    } else {
      if (std::ranges::equal(frame->payload, BytesIn(sought_))) sought_.clear();
      bytes -= std::min(log.position().offset - frame->offset, kMostBytesOfSkip);
    }
  }
  if (logs_.empty() && !sought_.empty()) return absl::NotFoundError("the logs start later");
  return records;
}

}  // namespace hashery::replication
