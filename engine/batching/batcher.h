#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "engine/batching/caller.h"
#include "engine/device/lane.h"

namespace hashery {

struct JobCost {
  // The bytes that a job moves, which count against its queue's limit and share.
  int64_t bytes = 0;
  // For work that may take long however few they are.
  bool is_open_ended = false;

  // Whether it may use the express lane.
  bool is_brief() const { return !is_open_ended && bytes <= int64_t{1} << 20; }
};

// One request, as the batcher sees it. Each job gets exactly one answer, from Run or from Refuse.
class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  virtual JobCost cost() const = 0;
  // Whether a full queue refuses it.
  virtual bool needs_room() const { return true; }
  // Whether it may share a launch with `first`, an earlier job of the same queue.
  virtual bool CanJoin(const Job& /*first*/) const { return false; }

  // Runs and answers a batch, of which this job is the first. A batch of several may fail instead,
  // having changed and answered nothing, and its jobs then run one by one for their own status.
  virtual absl::Status Run(std::span<const std::unique_ptr<Job>> batch) = 0;
  // Whether Run did only a part of a long job, and has not answered. Other queues then get their
  // turns, and this one and its siblings run nothing else until the job is done or refused.
  virtual bool is_unfinished() const { return false; }
  // Answers with an error, which may be that of running alone.
  virtual void Refuse(const absl::Status& reason) = 0;
};

struct BatcherOptions {
  int64_t max_queued_jobs = 4096;
  // An empty queue takes a job of any size.
  int64_t max_queued_bytes = int64_t{4} << 30;
  // What a queue may run in one turn, and so about the largest merged batch.
  int64_t turn_bytes = int64_t{16} << 20;
  int64_t max_merged_jobs = INT64_MAX;
};

inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

// Runs the jobs of many bounded queues, each queue in order and one batch at a time. It never waits
// for a batch to fill: whatever arrives while the last batch runs is the next one, so an idle
// server adds no delay and a busy one merges more. Queues take turns by deficit round robin.
//
// Two turns can run at once. The main lane takes any job, and the express lane only brief ones, so
// that those pass another queue's long work.
class Batcher {
 public:
  class Queue {
   public:
    // Another queue, whose jobs never run at the same time as this one's.
    std::shared_ptr<Queue> NewSibling() const;

   private:
    friend class Batcher;
    struct Entry {
      std::unique_ptr<Job> job;
      std::function<absl::Status(Caller::Wait)> check_still_waiting;
      // Left out if it never was.
      std::optional<std::chrono::steady_clock::time_point> queued_at;
    };

    // What a queue shares with its siblings.
    struct Family {
      bool is_running = false;
      const Queue* with_unfinished_job = nullptr;
    };

    bool MayRun() const;

    // All guarded by the batcher's mutex.
    std::deque<Entry> entries_;
    int64_t bytes_ = 0;
    int64_t credit_ = 0;
    std::shared_ptr<Family> family_ = std::make_shared<Family>();
  };

  // `end_turn` is called on the turn's lane, before the queue's next turn can start on another.
  explicit Batcher(const BatcherOptions& options, std::function<void()> end_turn = [] {});
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() { Stop(); }

  // Queues the job, runs it on a thread that the caller lends, or refuses it at once.
  void Submit(std::shared_ptr<Queue> queue, std::unique_ptr<Job> job, const Caller& caller = {});

  // Refuses new jobs, and returns when the queued ones have run.
  void Stop();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Waiting = std::deque<std::shared_ptr<Queue>>;
  using Batch = std::vector<Queue::Entry>;

  struct Worker {
    std::thread thread;
    std::condition_variable wake;
    bool is_lane_busy = false;  // Guarded by mutex_.
  };

  Worker& worker(Lane lane) { return workers_.at(static_cast<size_t>(lane)); }
  void Work(Lane lane);
  // Gives back a job that is unfinished.
  static std::optional<Queue::Entry> Run(Batch batch);

  // These are called with mutex_ held.
  absl::Status CheckRoom(const Queue& queue, const Job& job, const Caller& caller) const;
  std::optional<Lane> LaneToLend(const Queue& queue, const Job& job, Caller::Lends lends);
  Waiting::iterator NextFor(Lane lane);
  bool CanStart(Lane lane) { return !worker(lane).is_lane_busy && NextFor(lane) != waiting_.end(); }
  bool IsDrained();
  Batch TakeBatch(Queue& queue, Lane lane) const;
  void RunTurn(Lock& lock, Lane lane, const std::shared_ptr<Queue>& queue, Batch batch);
  void WakeAWorker(Lock& lock);

  const BatcherOptions options_;
  const std::function<void()> end_turn_;
  std::mutex mutex_;
  Waiting waiting_;        // Guarded by mutex_. The queues that have jobs.
  bool stopping_ = false;  // Guarded by mutex_.
  std::array<Worker, 2> workers_;
};

}  // namespace hashery
