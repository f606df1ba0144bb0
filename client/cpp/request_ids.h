#pragma once

#include <sys/types.h>

#include <mutex>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "engine/core/durability.h"

namespace hashery::internal {

// Hands out request ids. To the server, each write in flight comes from a client of its own, a
// lane, so one thread's writes never push a slow write of another out of the server's window.
// Thread-safe.
class RequestIds {
 public:
  // The next id of an idle lane, or the first of a new one.
  RequestId Take();
  // Frees the id's lane, once the write will not be sent again.
  void Release(const RequestId& id);

 private:
  std::mutex mutex_;
  std::vector<RequestId> idle_ ABSL_GUARDED_BY(mutex_);  // Each lane's last id.
  pid_t process_ ABSL_GUARDED_BY(mutex_) = 0;            // Whose lanes they are.
};

}  // namespace hashery::internal
