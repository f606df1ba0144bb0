#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "engine/storage/history.h"
#include "engine/storage/session_files.h"

namespace hashery::replication {

// Reads the changes in a session's logs that follow one version. Like a backup, it holds its files
// open, so a snapshot need not wait for it.
class LogRun {
 public:
  // It ends at the offset `length` of the log of that generation.
  LogRun(std::shared_ptr<const SessionFiles> files, const SessionVersion& after,
         uint64_t generation, int64_t length);

  // Call it once the log has been written up to the end. It reads about `bytes`, which at first may
  // all come before the version. NOT_FOUND says that the logs do not reach back so far.
  absl::StatusOr<std::vector<Record>> Next(int64_t bytes);
  bool is_done() const { return is_open_ && logs_.empty(); }

 private:
  absl::Status Open();

  const std::shared_ptr<const SessionFiles> files_;
  const uint64_t generation_;
  const int64_t length_;
  // How the change that led to the version ends. Empty once that change has been found.
  std::string sought_;
  bool is_open_ = false;
  std::deque<FrameReader> logs_;
};

}  // namespace hashery::replication
