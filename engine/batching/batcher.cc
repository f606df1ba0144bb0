#include "engine/batching/batcher.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"
#include "engine/device/device.h"
#include "engine/device/trace_range.h"

namespace hashery {
namespace {

// In the order in which work is offered to them.
constexpr std::array kWorkLanes = {Lane::kExpress, Lane::kMain};

bool Suits(Lane lane, const Job& job) { return lane == Lane::kMain || job.cost().is_brief(); }

}  // namespace

std::shared_ptr<Batcher::Queue> Batcher::Queue::NewSibling() const {
  auto sibling = std::make_shared<Queue>();
  sibling->family_ = family_;
  return sibling;
}

bool Batcher::Queue::MayRun() const {
  const Queue* unfinished = family_->with_unfinished_job;
  return !family_->is_running && (unfinished == nullptr || unfinished == this);
}

bool Batcher::Queue::IsReady() const {
  const Entry& first = entries_.front();
  if (first.job == nullptr || !MayRun()) return false;
  if (first.group == nullptr) return true;
  for (const auto& queue : *first.group) {
    if (queue->entries_.front().group != first.group || !queue->MayRun()) return false;
  }
  return true;
}

void Batcher::Queue::EndTurn(std::optional<Entry> unfinished) {
  if (!unfinished && family_->with_unfinished_job == nullptr) return;
  // Every unfinished job is among the reads at the head of the queue.
  const auto end_of_reads = std::ranges::find_if(
      entries_, [](const Entry& entry) { return entry.group || !entry.job->only_reads(); });
  const int64_t others = std::count_if(entries_.begin(), end_of_reads, [](const Entry& entry) {
    return entry.job->is_unfinished();
  });
  family_->with_unfinished_job = unfinished || others > 0 ? this : nullptr;
  if (!unfinished) return;
  unfinished->queued_at = std::chrono::steady_clock::now();
  bytes_ += unfinished->job->cost().bytes;
  // Each keeps its working memory between its turns.
  constexpr int64_t kMostPassed = 3;
  const bool is_passed = unfinished->job->only_reads() && others < kMostPassed;
  entries_.insert(is_passed ? end_of_reads : entries_.begin(), *std::move(unfinished));
}

Batcher::Batcher(const BatcherOptions& options, std::function<void()> end_turn)
    : options_(options), end_turn_(std::move(end_turn)) {
  for (const Lane lane : kWorkLanes) worker(lane).thread = std::thread([=, this] { Work(lane); });
}

void Batcher::Submit(std::shared_ptr<Queue> queue, std::unique_ptr<Job> job, const Caller& caller) {
  Admit({&queue, 1}, {std::move(job), caller.check_still_waiting}, caller);
}

void Batcher::Submit(std::vector<std::shared_ptr<Queue>> queues, std::unique_ptr<Job> job,
                     const Caller& caller) {
  if (queues.size() == 1) return Submit(std::move(queues.front()), std::move(job), caller);
  const auto group = std::make_shared<const Queue::Group>(std::move(queues));
  Admit(*group, {std::move(job), caller.check_still_waiting, std::nullopt, group}, caller);
}

void Batcher::Admit(Queues queues, Queue::Entry entry, const Caller& caller) {
  Guest guest;
  if (caller.is_guest && OnStream::current() != nullptr) {
    entry.guest = &guest;
    // Nobody should wait behind a turn that waits for the guest's own work, which may in turn be
    // waiting for them, in a collective. A guest that is alone queues its steps sooner instead.
    if (has_remote_callers_ && entry.job->device_use().waits) {
      OnStream::current()->device().Wait().IgnoreError();
    }
  } else if (!caller.is_guest && caller.check_still_waiting && !has_remote_callers_) {
    has_remote_callers_ = true;
  }
  const bool is_on_stream = entry.guest != nullptr;
  absl::Status admitted = caller.admit ? caller.admit(entry.job->cost().bytes) : absl::OkStatus();
  mutex_.Lock();
  for (const auto& queue : queues) admitted.Update(CheckCapacity(*queue, *entry.job, caller));
  if (!admitted.ok()) {
    mutex_.Unlock();
    return entry.job->Refuse(admitted);
  }
  bool is_done = false;
  if (const std::optional<Lane> lane = LaneToLend(queues, *entry.job, caller.lends)) {
    Batch alone;
    alone.push_back(std::move(entry));
    is_done = RunTurn(*lane, queues.front(), std::move(alone));
  } else {
    Enqueue(queues, std::move(entry));
  }
  while (is_on_stream && !is_done) {
    UnlockAndWakeAWorker();
    mutex_.Lock();
    while (!guest.lane) guest.wake.Wait(mutex_);
    is_done = RunTurn(*std::exchange(guest.lane, std::nullopt), queues.front(),
                      std::exchange(guest.batch, {}));
  }
  UnlockAndWakeAWorker();
}

void Batcher::Enqueue(Queues queues, Queue::Entry entry) {
  for (const auto& queue : queues.subspan(1)) queue->entries_.push_back({.group = entry.group});
  entry.queued_at = std::chrono::steady_clock::now();
  queues.front()->bytes_ += entry.job->cost().bytes;
  queues.front()->entries_.push_back(std::move(entry));
  for (const auto& queue : queues) {
    if (queue->entries_.size() == 1) waiting_.push_back(queue);
  }
}

void Batcher::AwaitRunningWork() {
  MutexLock lock(mutex_);
  const RunningWork running = all_running_;
  lock.Unlock();
  running.ForEachBefore(/*writes=*/true, [](Fence& each) { each.Wait(); });
}

void Batcher::Stop() {
  // From here on a table may be dropped outside any turn.
  AwaitRunningWork();
  mutex_.Lock();
  stopping_ = true;
  UnlockAndWakeAWorker();
  for (Worker& each : workers_) {
    if (each.thread.joinable()) each.thread.join();
  }
}

void Batcher::Work(Lane lane) {
  mutex_.Lock();
  while (true) {
    while (!CanStart(lane) && !IsDrained()) worker(lane).wake.Wait(mutex_);
    if (IsDrained()) return UnlockAndWakeAWorker();
    const auto next = NextFor(lane);
    const std::shared_ptr<Queue> queue = std::move(*next);
    waiting_.erase(next);
    Batch batch = TakeBatch(*queue, lane);
    if (!queue->entries_.empty()) waiting_.push_back(queue);
    if (!batch.empty() && batch.front().group) GiveUpPlaces(*batch.front().group);
    if (Guest* const guest = batch.empty() ? nullptr : batch.front().guest) {
      BeginTurn(lane, queue, batch.front().group.get());
      guest->lane = lane;
      guest->batch = std::move(batch);
      guest->wake.NotifyOne();
    } else if (!batch.empty()) {
      RunTurn(lane, queue, std::move(batch));
    }
    // The turn may have held back jobs that only the other lane can take.
    if (!CanStart(lane)) {
      UnlockAndWakeAWorker();
      mutex_.Lock();
    }
  }
}

absl::Status Batcher::CheckCapacity(const Queue& queue, const Job& job,
                                    const Caller& caller) const {
  if (stopping_) return ShuttingDown();
  if (!job.is_refused_when_full() || queue.entries_.empty() ||
      ((caller.has_place_in_queue || std::ssize(queue.entries_) < options_.max_queued_jobs) &&
       queue.bytes_ + job.cost().bytes <= options_.max_queued_bytes)) {
    return absl::OkStatus();
  }
  return ResourceExhausted(
      "the queue is full: ", queue.entries_.size(), " requests of ", FormatByteSize(queue.bytes_),
      " are waiting, and the limits are ", options_.max_queued_jobs, " and ",
      FormatByteSize(options_.max_queued_bytes), ", half of --max-queued-bytes; try again later");
}

// The lane on which the caller's own thread may run the job. No queued job may be waiting for that
// lane, so that none is overtaken.
std::optional<Lane> Batcher::LaneToLend(Queues queues, const Job& job, Caller::Lends lends) {
  const bool is_lent = lends == Caller::Lends::kThreadForAnyWork ||
                       (lends == Caller::Lends::kThreadForBriefWork && job.cost().is_brief());
  if (!is_lent) return std::nullopt;
  for (const auto& queue : queues) {
    if (!queue->entries_.empty() || !queue->MayRun()) return std::nullopt;
  }
  for (const Lane lane : kWorkLanes) {
    if (Suits(lane, job) && !worker(lane).is_lane_busy && !CanStart(lane)) return lane;
  }
  return std::nullopt;
}

Batcher::Waiting::iterator Batcher::NextFor(Lane lane) {
  return std::find_if(waiting_.begin(), waiting_.end(),
                      [lane](const auto& queue) ABSL_EXCLUSIVE_LOCKS_REQUIRED(&Batcher::mutex_) {
                        return queue->IsReady() && Suits(lane, *queue->entries_.front().job);
                      });
}

bool Batcher::IsDrained() {
  return stopping_ && waiting_.empty() && std::ranges::none_of(workers_, &Worker::is_lane_busy);
}

// A job that costs more than its queue's credit waits for later turns to add up.
Batcher::Batch Batcher::TakeBatch(Queue& queue, Lane lane) const {
  if (queue.credit_ < queue.entries_.front().job->cost().bytes)
    queue.credit_ += options_.turn_bytes;
  const auto runs_alone = [](const Queue::Entry& each) { return each.group || each.guest; };
  Batch batch;
  for (; !queue.entries_.empty(); queue.entries_.pop_front()) {
    if (!batch.empty() && (runs_alone(batch.front()) || runs_alone(queue.entries_.front()))) break;
    const Job& job = *queue.entries_.front().job;
    const int64_t bytes = job.cost().bytes;
    if (bytes > queue.credit_ || std::ssize(batch) == options_.max_merged_jobs) break;
    if (!Suits(lane, job)) break;
    if (!batch.empty() && !job.CanJoin(*batch.front().job)) break;
    queue.credit_ -= bytes;
    queue.bytes_ -= bytes;
    batch.push_back(std::move(queue.entries_.front()));
  }
  if (queue.entries_.empty()) queue.credit_ = 0;
  return batch;
}

void Batcher::GiveUpPlaces(const Queue::Group& group) {
  for (const auto& queue : std::span(group).subspan(1)) {
    queue->entries_.pop_front();
    if (queue->entries_.empty()) std::erase(waiting_, queue);
  }
}

Batcher::Queues Batcher::BeginTurn(Lane lane, const std::shared_ptr<Queue>& queue,
                                   const Queue::Group* group) {
  const Queues queues = group != nullptr ? std::span(*group) : std::span(&queue, 1);
  worker(lane).is_lane_busy = true;
  for (const auto& each : queues) each->family_->is_running = true;
  return queues;
}

bool Batcher::RunTurn(Lane lane, const std::shared_ptr<Queue>& queue, Batch batch) {
  const std::shared_ptr<const Queue::Group> group = batch.front().group;
  const Queues queues = BeginTurn(lane, queue, group.get());
  UnlockAndWakeAWorker();
  std::optional<Queue::Entry> unfinished;
  std::shared_ptr<Fence> fence;
  {
    const TraceRange range(lane == Lane::kMain ? "turn" : "express turn");
    const OnLane on_lane(lane);
    Device* const of_guest = batch.front().guest ? &OnStream::current()->device() : nullptr;
    const DeviceUse use = batch.front().job->device_use();
    const auto follow = [&](Fence& earlier) {
      of_guest != nullptr&& use.only_queues ? of_guest->Follow(earlier) : earlier.Wait();
    };
    for (const auto& each : queues) each->family_->running.ForEachBefore(use.writes, follow);
    unfinished = Run(std::move(batch));
    if (of_guest != nullptr) {
      fence = of_guest->NewFence();
    } else {
      end_turn_();
    }
    for (const auto& each : queues) each->family_->running.EndTurn(use.writes, fence);
  }
  mutex_.Lock();
  all_running_.EndTurn(/*writes=*/false, fence);
  worker(lane).is_lane_busy = false;
  for (const auto& each : queues) each->family_->is_running = false;
  const bool is_done = !unfinished;
  if (unfinished && queue->entries_.empty()) waiting_.push_back(queue);
  queue->EndTurn(std::move(unfinished));
  return is_done;
}

std::optional<Batcher::Queue::Entry> Batcher::Run(Batch batch) {
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.reserve(batch.size());
  const auto now = std::chrono::steady_clock::now();
  for (auto& [job, check_still_waiting, queued_at, group, guest] : batch) {
    const absl::Status wanted =
        check_still_waiting ? check_still_waiting(now - queued_at.value_or(now)) : absl::OkStatus();
    wanted.ok() ? jobs.push_back(std::move(job)) : job->Refuse(wanted);
  }
  if (jobs.size() > 1 && jobs.front()->Run(jobs).ok()) return std::nullopt;
  for (const std::unique_ptr<Job>& job : jobs) {
    if (const absl::Status status = job->Run({&job, 1}); !status.ok()) job->Refuse(status);
  }
  // A job that can be unfinished is never merged, so only the first needs a look.
  if (jobs.empty() || !jobs.front()->is_unfinished()) return std::nullopt;
  return Queue::Entry{.job = std::move(jobs.front()),
                      .check_still_waiting = std::move(batch.front().check_still_waiting),
                      .guest = batch.front().guest};
}

// One worker is enough, since a worker that starts a turn wakes the next.
void Batcher::UnlockAndWakeAWorker() {
  if (IsDrained()) {
    // Before unlocking, since Stop may then return and the batcher be destroyed.
    for (Worker& each : workers_) each.wake.NotifyOne();
    return mutex_.Unlock();
  }
  const auto* lane = std::ranges::find_if(
      kWorkLanes,
      [this](Lane each) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return CanStart(each); });
  mutex_.Unlock();
  if (lane != kWorkLanes.end()) worker(*lane).wake.NotifyOne();
}

}  // namespace hashery
