#pragma once

// The batcher decides which requests run on the device next, and which of them run together. It
// knows nothing of the work, which each request describes as a Job.
//
//   Batcher batcher({});
//   const auto queue = std::make_shared<Batcher::Queue>();  // One for each session.
//   batcher.Submit(queue, std::move(first));   // Starts at once if a lane is free.
//   batcher.Submit(queue, std::move(second));  // These two wait for `first`, and then run as one
//   batcher.Submit(queue, std::move(third));   // batch if third->CanJoin(*second).

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "engine/batching/caller.h"
#include "engine/batching/running_work.h"
#include "engine/core/internal/mutex.h"
#include "engine/device/lane.h"

namespace hashery {

struct JobCost {
  // The bytes that a job moves, which count against its queue's limit and share.
  int64_t bytes = 0;
  // For work that may take long however few bytes it moves.
  bool is_open_ended = false;

  // Whether the job may use the express lane.
  bool is_brief() const { return !is_open_ended && bytes <= int64_t{1} << 20; }
};

// How a job uses its queue's device memory, which decides what running work it must come after.
struct DeviceUse {
  bool writes = true;
  // Whether only queued steps and copies touch that memory, so that a guest's stream can do the
  // waiting for the host.
  bool only_queues = false;
  // Whether it waits for the device even on a guest's stream.
  bool waits = true;
};

// One request, as the batcher sees it. Each job gets exactly one answer, from Run or from Refuse.
class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  virtual JobCost cost() const = 0;
  virtual DeviceUse device_use() const { return {}; }
  virtual bool is_refused_when_full() const { return true; }
  // Whether this job may share a launch with `first`, an earlier job of the same queue.
  virtual bool CanJoin(const Job& /*first*/) const { return false; }

  // Runs and answers a batch, of which this job is the first. A batch of several may fail instead,
  // having changed and answered nothing, and its jobs then run one by one for their own status.
  virtual absl::Status Run(std::span<const std::unique_ptr<Job>> batch) = 0;
  // Whether Run did only a part of a long job, and has not answered. Other queues then get their
  // turns, and so do the jobs of this queue that only read, up to the first that does more. The
  // rest, and the queue's siblings, wait until the job is done or refused.
  virtual bool is_unfinished() const { return false; }
  virtual bool only_reads() const { return false; }
  // Answers with an error: why the job did not run, or what Run returned for it alone.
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
//
// A guest's turn is on the guest's thread and stream, and may end with its work still running. The
// lane is then free at once, and only later turns of the same queues come after that work.
class Batcher {
  struct Guest;

 public:
  class Queue {
   public:
    // Makes another queue, whose jobs never run at the same time as this one's.
    std::shared_ptr<Queue> NewSibling() const;

   private:
    friend class Batcher;
    // The queues whose turns one job takes at once. The job waits in the first, and holds a place
    // in each of the others.
    using Group = std::vector<std::shared_ptr<Queue>>;
    struct Entry {
      std::unique_ptr<Job> job;  // Null for a place that is held.
      std::function<absl::Status(Caller::Wait)> check_still_waiting;
      // Empty for a job that runs at once on its caller's thread.
      std::optional<std::chrono::steady_clock::time_point> queued_at;
      std::shared_ptr<const Group> group;  // Null for a job of one queue.
      Guest* guest = nullptr;
    };

    // What a queue shares with its siblings.
    struct Family {
      bool is_running ABSL_GUARDED_BY(&Batcher::mutex_) = false;
      const Queue* with_unfinished_job ABSL_GUARDED_BY(&Batcher::mutex_) = nullptr;
      RunningWork running;  // Only for whoever has the turn.
    };

    bool MayRun() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(&Batcher::mutex_);
    // Whether the first entry is a job that has the turn of each of its queues.
    bool IsReady() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(&Batcher::mutex_);

    // Takes back the job of a turn that left it unfinished, if there is one.
    void EndTurn(std::optional<Entry> unfinished) ABSL_EXCLUSIVE_LOCKS_REQUIRED(&Batcher::mutex_);

    std::deque<Entry> entries_ ABSL_GUARDED_BY(&Batcher::mutex_);
    int64_t bytes_ ABSL_GUARDED_BY(&Batcher::mutex_) = 0;
    int64_t credit_ ABSL_GUARDED_BY(&Batcher::mutex_) = 0;  // Bytes that it may still run.
    std::shared_ptr<Family> family_ = std::make_shared<Family>();
  };

  // `end_turn` is called on the turn's lane, before the queue's next turn can start on another.
  // A turn on a guest's stream ends with a fence instead.
  explicit Batcher(const BatcherOptions& options, std::function<void()> end_turn = [] {});
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher() { Stop(); }

  // Queues the job, runs it on a thread that the caller lends, or refuses it at once.
  void Submit(std::shared_ptr<Queue> queue, std::unique_ptr<Job> job, const Caller& caller = {});
  // The same for a job that needs the turns of several distinct queues at once. It takes its place
  // in all of them in one step, so two such jobs are in the same order wherever they meet, and
  // cannot wait for each other. It is never merged, and must not be left unfinished.
  void Submit(std::vector<std::shared_ptr<Queue>> queues, std::unique_ptr<Job> job,
              const Caller& caller);

  // Waits for all that guests' turns have left running.
  void AwaitRunningWork();
  // Refuses new jobs, and returns when the queued ones have run, on the device too.
  void Stop();

 private:
  using Waiting = std::deque<std::shared_ptr<Queue>>;
  using Batch = std::vector<Queue::Entry>;

  struct Worker {
    std::thread thread;
    CondVar wake;
    bool is_lane_busy ABSL_GUARDED_BY(&Batcher::mutex_) = false;
  };

  // A thread that waits to be handed its job's turn.
  struct Guest {
    CondVar wake;
    std::optional<Lane> lane;
    Batch batch;
  };

  using Queues = std::span<const std::shared_ptr<Queue>>;

  Worker& worker(Lane lane) { return workers_.at(static_cast<size_t>(lane)); }
  void Admit(Queues queues, Queue::Entry entry, const Caller& caller);
  void Enqueue(Queues queues, Queue::Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work(Lane lane);
  // Gives back a job that is unfinished.
  static std::optional<Queue::Entry> Run(Batch batch);

  absl::Status CheckCapacity(const Queue& queue, const Job& job, const Caller& caller) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Lane> LaneToLend(Queues queues, const Job& job, Caller::Lends lends)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Waiting::iterator NextFor(Lane lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CanStart(Lane lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !worker(lane).is_lane_busy && NextFor(lane) != waiting_.end();
  }
  bool IsDrained() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Batch TakeBatch(Queue& queue, Lane lane) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveUpPlaces(const Queue::Group& group) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives the queues whose turns it takes.
  Queues BeginTurn(Lane lane, const std::shared_ptr<Queue>& queue, const Queue::Group* group)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Releases the mutex while the batch runs. Returns false if its job needs another turn.
  bool RunTurn(Lane lane, const std::shared_ptr<Queue>& queue, Batch batch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UnlockAndWakeAWorker() ABSL_UNLOCK_FUNCTION(mutex_);

  const BatcherOptions options_;
  const std::function<void()> end_turn_;
  Mutex mutex_;
  Waiting waiting_ ABSL_GUARDED_BY(mutex_);  // The queues that have jobs.
  RunningWork all_running_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_remote_callers_ = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::array<Worker, 2> workers_;
};

}  // namespace hashery
