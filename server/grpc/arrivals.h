#pragma once

#include <cstdint>
#include <list>

#include "engine/core/internal/file_descriptor.h"
#include "engine/core/internal/mutex.h"
#include "engine/device/device.h"
#include "engine/storage/worker_pool.h"
#include "grpcpp/server_context.h"

namespace hashery {

// Keeps messages that are still arriving from taking the last of the host's memory.
//
// gRPC holds a whole message before it says how long it is, so no limit can count one in time. A
// thread therefore watches the process's resident memory, more often the fuller it is. While that
// is near the host's limit and rising, it ends the newest calls that are receiving, which frees
// what they have sent. Any thread may call.
class Arrivals {
 public:
  // A single request has changed nothing, and gets RESOURCE_EXHAUSTED. A stream may have, so it
  // gets UNAVAILABLE as if the connection had broken, and only as a last resort.
  enum class Kind : uint8_t { kRequest, kStream };

  class Arrival;

  explicit Arrivals(Device& device);

 private:
  struct Entry {
    grpc::ServerContext* call;
    Kind kind;
    uint64_t first_look;
    bool is_refused = false;
  };

  int64_t ResidentBytes() const;
  // Compares the resident bytes with those of the look before, and schedules the next look.
  void Look(int64_t before);
  // Returns whether it refused any.
  bool RefuseNewerHalf(Kind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Device& device_;
  const FileDescriptor statm_;
  Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // The newest first.
  uint64_t looks_ ABSL_GUARDED_BY(mutex_) = 0;
  WorkerPool timer_{1};
};

// While an Arrival lives, its call may be ended. The call must outlive it.
class Arrivals::Arrival {
 public:
  Arrival(Arrivals& arrivals, grpc::ServerContext& call, Kind kind);
  Arrival(const Arrival&) = delete;
  Arrival& operator=(const Arrival&) = delete;
  ~Arrival() { End(); }

  // False if the call has been ended, and so must not run, even if its message came whole.
  bool End();

 private:
  Arrivals* arrivals_;
  std::list<Entry>::iterator entry_;
};

}  // namespace hashery
