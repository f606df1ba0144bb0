#pragma once

#include <functional>
#include <vector>

#include "engine/storage/session_files.h"

namespace hashery {

// A backup is a snapshot with the frames of the logs after it folded in, which makes it a snapshot
// too. It holds its files open, so it needs no device, lock or disk space while it is read, however
// slowly, and later snapshots cannot take them away.
class Backup {
 public:
  // Up to the flushed offset `length` of the log of that generation. No snapshot may be under way.
  static absl::StatusOr<Backup> OfLoggedSession(const SessionFiles& files, uint64_t generation,
                                                int64_t length);
  static absl::StatusOr<Backup> OfSnapshot(std::unique_ptr<File> snapshot);

  int64_t estimated_bytes() const;

  // Checks each frame, and passes the file on in pieces of at most FrameWriter::kLargestPiece.
  absl::Status WriteTo(const std::function<absl::Status(Bytes)>& output) &&;

 private:
  std::vector<FrameReader> parts_;
};

}  // namespace hashery
