#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "engine/batching/batcher.h"

namespace hashery {

// Runs `work` in a turn on the device and waits for it, for background threads that do long work in
// short turns. With a queue it runs after that queue's jobs, and a full queue does not refuse it.
// Without one, it must touch no session.
absl::Status CallOnDevice(Batcher& batcher, absl::FunctionRef<absl::Status()> work,
                          const std::shared_ptr<Batcher::Queue>& queue = nullptr,
                          const JobCost& cost = {.is_open_ended = true});

}  // namespace hashery
