#pragma once

#include <string>

#include "bench/requests/daemon.h"

namespace hashery::bench {

// What a find returns beside the rows.
enum class Returns : uint8_t { kValues, kRowsOnly };

// A hasheryd with one table of 8-byte keys that are their own values, and the callers that measure
// it. Each checks the last element of every reply.
class ServedTable {
 public:
  static absl::StatusOr<ServedTable> Start(const Run& run, const std::string& device, int64_t size);

  const Daemon& daemon() const { return daemon_; }

  // With keys in the caller's own memory.
  NewCaller Finder(Route route, int64_t batch) const;
  // With keys that the caller has written in a staging buffer.
  NewCaller StagedFinder(int64_t batch, Returns returns) const;
  // With keys in the caller's own GPU memory.
  NewCaller GpuFinder(Device& gpu, int64_t batch, Returns returns) const;
  // Each call waits for the oldest of `depth` finds, and sends another.
  NewCaller PipelinedFinder(int64_t batch, size_t depth) const;
  // Fills a logged table of its own, 2^20 keys a call, again and again.
  NewCaller BulkLoader(Route route) const;

 private:
  ServedTable(Daemon daemon, int64_t size) : daemon_(std::move(daemon)), size_(size) {}

  Daemon daemon_;
  int64_t size_;
};

}  // namespace hashery::bench
