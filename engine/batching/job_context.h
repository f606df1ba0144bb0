#pragma once

#include <utility>

#include "engine/batching/allowance.h"
#include "engine/batching/batcher.h"
#include "engine/batching/memory_quotas.h"
#include "engine/batching/role.h"
#include "engine/batching/runtime_options.h"
#include "engine/batching/standby.h"
#include "engine/core/internal/byte_size.h"
#include "engine/core/internal/mutex.h"
#include "engine/core/session_info.h"
#include "engine/device/device.h"
#include "engine/storage/data_directory.h"
#include "engine/storage/worker_pool.h"

namespace hashery {

// Counters that some threads add to while others read.
class SharedCounters {
 public:
  void Add(const Counters& more) {
    const MutexLock lock(mutex_);
    counters_.requests += more.requests;
    counters_.launches += more.launches;
    counters_.elements += more.elements;
    counters_.log_syncs += more.log_syncs;
    counters_.snapshots += more.snapshots;
    counters_.dropped += more.dropped;
  }

  Counters Read() const {
    const MutexLock lock(mutex_);
    return counters_;
  }

 private:
  mutable Mutex mutex_;
  Counters counters_ ABSL_GUARDED_BY(mutex_);
};

// What all the parts of a runtime share.
struct JobContext {
  // Each session that is being written keeps up to two of these busy.
  static constexpr int kDiskThreads = 32;

  JobContext(Device& device, const DataDirectory& directory, RuntimeOptions options)
      : device(device),
        directory(directory),
        is_disk_memory(directory.Examine().value_or(DiskState()).is_memory),
        options(std::move(options)),
        kept_results(this->options.kept_result_bytes),
        quotas(this->options.session_memory_limit_bytes),
        in_transit(device.budget().limit() / 32),
        role(directory.id()),
        standby({.calls = this->options.batcher.max_queued_jobs / 4,
                 .bytes = this->options.batcher.max_queued_bytes / 2}),
        batcher(this->options.batcher, [&device] { device.Wait().IgnoreError(); }) {}

  void Count(const Counters& more) { counters.Add(more); }

  // Checks a reply that holds `tensors` tensors of `bytes` in all.
  absl::Status CheckReplySize(int64_t bytes, int64_t tensors) const {
    // More than a tensor's name, dtype, shape and framing take on the wire.
    constexpr int64_t kOverheadPerTensor = 256;
    const int64_t total = bytes + tensors * kOverheadPerTensor;
    const int64_t limit = options.max_message_bytes;
    if (total <= limit) return absl::OkStatus();
    return ResourceExhausted("the reply would be ", total,
                             " bytes, over the message size limit of ", limit, " (",
                             FormatByteSize(limit), "); ask for less in one request");
  }

  Device& device;
  const DataDirectory& directory;
  const bool is_disk_memory;
  const RuntimeOptions options;
  WindowBudget kept_results;
  SharedCounters counters;
  MemoryQuotas quotas;
  // GPU memory for tensors that are copied outside a turn: half of what growth leaves free.
  Allowance in_transit;
  Role role;
  Standby standby;
  Batcher batcher;
  WorkerPool disk{kDiskThreads};
};

}  // namespace hashery
