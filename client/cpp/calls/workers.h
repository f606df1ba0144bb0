#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"

namespace hashery::internal {

// Threads that start when there is work and end when idle. Thread-safe. A task may destroy it.
class Workers {
 public:
  // After its share of a ForEach, a thread *lingers*: it polls for the next task, since a call's
  // next pass comes sooner than a sleeping thread would wake.
  struct Lingering {
    int most_threads;
    std::chrono::microseconds time;
  };

  // Lets up to half of the cores linger.
  Workers();
  explicit Workers(Lingering lingering);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void Run(std::function<void()> task);
  // Calls `step` for each number below `count`, on up to `width` threads. The caller is one of
  // them, so this ends even if every worker is busy.
  void ForEach(int64_t count, int width, absl::FunctionRef<void(int64_t)> step);
  // How many threads linger at this moment.
  int64_t lingering() const;

 private:
  struct Queue;
  const std::shared_ptr<Queue> queue_;
};

}  // namespace hashery::internal
