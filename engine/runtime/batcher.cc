#include "engine/runtime/batcher.h"

#include <utility>

#include "engine/core/byte_size.h"
#include "engine/core/status.h"

namespace hashery {

Batcher::Batcher(const BatcherOptions& options) : options_(options) {
  worker_ = std::thread([this] {
    while (true) {
      const std::vector<std::unique_ptr<Job>> batch = WaitForBatch();
      if (batch.empty()) return;
      batch.front()->Run(batch);
    }
  });
}

void Batcher::Submit(const std::shared_ptr<Queue>& queue, std::unique_ptr<Job> job) {
  std::unique_lock lock(mutex_);
  if (const absl::Status room = CheckRoom(*queue, *job); !room.ok()) {
    lock.unlock();
    return job->Refuse(room);
  }
  if (queue->jobs_.empty()) waiting_.push_back(queue);
  queue->bytes_ += job->bytes();
  queue->jobs_.push_back(std::move(job));
  lock.unlock();
  wake_.notify_one();
}

void Batcher::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (worker_.joinable()) worker_.join();
}

absl::Status Batcher::CheckRoom(const Queue& queue, const Job& job) const {
  if (stopping_) return absl::UnavailableError("the server is shutting down");
  if (!job.needs_room() || queue.jobs_.empty() ||
      (std::ssize(queue.jobs_) < options_.max_queued_jobs &&
       queue.bytes_ + job.bytes() <= options_.max_queued_bytes)) {
    return absl::OkStatus();
  }
  return ResourceExhausted("the queue is full: ", queue.jobs_.size(), " requests of ",
                           FormatByteSize(queue.bytes_), " are waiting, and the limits are ",
                           options_.max_queued_jobs, " and ",
                           FormatByteSize(options_.max_queued_bytes), "; try again later");
}

std::vector<std::unique_ptr<Job>> Batcher::WaitForBatch() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
  std::vector<std::unique_ptr<Job>> batch;
  while (batch.empty() && !waiting_.empty()) {
    std::shared_ptr<Queue> queue = std::move(waiting_.front());
    waiting_.pop_front();
    batch = TakeTurn(*queue);
    if (!queue->jobs_.empty()) waiting_.push_back(std::move(queue));
  }
  return batch;
}

// A job that costs more than its queue's credit waits for later turns to add up.
std::vector<std::unique_ptr<Job>> Batcher::TakeTurn(Queue& queue) const {
  if (queue.credit_ < queue.jobs_.front()->bytes()) queue.credit_ += options_.turn_bytes;
  std::vector<std::unique_ptr<Job>> batch;
  for (; !queue.jobs_.empty(); queue.jobs_.pop_front()) {
    std::unique_ptr<Job>& job = queue.jobs_.front();
    if (job->bytes() > queue.credit_ || (!batch.empty() && !job->CanJoin(*batch.front()))) break;
    queue.credit_ -= job->bytes();
    queue.bytes_ -= job->bytes();
    batch.push_back(std::move(job));
  }
  if (queue.jobs_.empty()) queue.credit_ = 0;
  return batch;
}

}  // namespace hashery
