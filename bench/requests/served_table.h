#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/requests/daemon.h"

namespace hashery::bench {

// What a find returns beside the rows.
enum class Returns : uint8_t { kValues, kRowsOnly };

// One table of 8-byte keys that are their own values, on a hasheryd for each shard, and the callers
// that measure it. Each checks the last element of every reply.
class ServedTable {
 public:
  static absl::StatusOr<ServedTable> Start(const Run& run, const std::string& device, int64_t size,
                                           int shards = 1);

  // "cpu" or "gpu".
  const std::string& name() const { return name_; }
  const Daemon& daemon() const { return daemons_.front(); }
  absl::StatusOr<Client> Connect(Route route, int channels = 1) const;

  // With keys in the caller's own memory.
  NewCaller Finder(Route route, int64_t batch, int channels = 1) const;
  // With keys that the caller has written in a staging buffer.
  NewCaller StagedFinder(int64_t batch, Returns returns) const;
  // With keys in the caller's own GPU memory.
  NewCaller GpuFinder(Device& gpu, int64_t batch, Returns returns) const;
  // Each call waits for the oldest of `depth` finds, and sends another.
  NewCaller PipelinedFinder(int64_t batch, size_t depth) const;
  // Fills a logged table of its own, 2^20 keys a call, again and again.
  NewCaller BulkLoader(Route route) const;

 private:
  absl::StatusOr<TableHandle> Open(Route route, int channels = 1) const;

  std::string name_;
  std::vector<Daemon> daemons_;
  int64_t size_ = 0;
};

// A Valkey or Redis server without persistence, whose 8-byte keys are their own values.
class Valkey {
 public:
  static absl::StatusOr<Valkey> Start(const Run& run);

  absl::Status Load(int64_t size);

  // Each call is one MGET.
  NewCaller Finder(int64_t batch, bool on_unix_socket) const;

 private:
  std::unique_ptr<ChildProcess> process_;
  int port_ = 0;
  int64_t size_ = 0;
};

struct Contenders {
  // Valkey is left out, with the reason, if it cannot be had.
  static absl::StatusOr<Contenders> Start(Run& run);

  // On the run's device, and beside a GPU then on the CPU device.
  std::vector<ServedTable> tables;
  std::optional<Valkey> valkey;
};

}  // namespace hashery::bench
