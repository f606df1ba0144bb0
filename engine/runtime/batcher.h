#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"

namespace hashery {

// One request, as the batcher sees it. Each job gets exactly one answer, from Run or from Refuse.
class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  // The bytes that it moves, which is its cost against a queue's limit and share.
  virtual int64_t bytes() const { return 0; }
  // Whether a full queue refuses it.
  virtual bool needs_room() const { return true; }
  // Whether it may share a launch with `first`, an earlier job of the same queue.
  virtual bool CanJoin(const Job& /*first*/) const { return false; }
  // Runs and answers a batch, of which this job is the first.
  virtual void Run(std::span<const std::unique_ptr<Job>> batch) = 0;
  virtual void Refuse(const absl::Status& reason) = 0;
};

struct BatcherOptions {
  int64_t max_queued_jobs = 4096;
  // An empty queue takes a job of any size.
  int64_t max_queued_bytes = int64_t{4} << 30;
  // What a queue may run in one turn, and so about the largest merged batch.
  int64_t turn_bytes = int64_t{16} << 20;
};

// Runs the jobs of many bounded queues on one thread, each queue in order. It never waits for a
// batch to fill: whatever arrives while the last batch runs is the next one, so an idle server adds
// no delay and a busy one merges more. Queues take turns by deficit round robin.
class Batcher {
 public:
  class Queue {
    friend class Batcher;

    // All guarded by the batcher's mutex.
    std::deque<std::unique_ptr<Job>> jobs_;
    int64_t bytes_ = 0;
    int64_t credit_ = 0;
  };

  explicit Batcher(const BatcherOptions& options);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() { Stop(); }

  // Queues the job, or refuses it at once.
  void Submit(const std::shared_ptr<Queue>& queue, std::unique_ptr<Job> job);

  // Refuses new jobs, and returns when the queued ones have run.
  void Stop();

 private:
  absl::Status CheckRoom(const Queue& queue, const Job& job) const;
  // Empty only when stopped and drained.
  std::vector<std::unique_ptr<Job>> WaitForBatch();
  std::vector<std::unique_ptr<Job>> TakeTurn(Queue& queue) const;

  const BatcherOptions options_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Queue>> waiting_;  // Guarded by mutex_. The queues that have jobs.
  bool stopping_ = false;                       // Guarded by mutex_.
  std::thread worker_;
};

}  // namespace hashery
