#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace hashery::cli {

// Shows the progress of long work, on one line of standard error if that is a terminal. While
// it exists, a first SIGINT, SIGTERM or SIGHUP comes out of Show as kCancelled, so that the work
// can clean up after itself; a second ends the process.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Such as "exporting 1,000 of 4,000 keys (25%)". A total of 0 is one that is not known.
  absl::Status Show(absl::string_view verb, int64_t done, int64_t total, absl::string_view unit);
  // Show, for work that reports its bytes.
  std::function<absl::Status(int64_t done, int64_t total)> OfBytes(const char* verb);
  // For work that reports nothing. A signal then ends the process at once.
  void Announce(absl::string_view work);
  // Clears the line, before other output.
  void Erase();

 private:
  const bool is_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point shown_at_;
};

}  // namespace hashery::cli
