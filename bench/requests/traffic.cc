#include "bench/requests/traffic.h"

#include <algorithm>
#include <future>
#include <random>

#include "bench/steps.h"

namespace hashery::bench {
namespace {

void AddTraffic(const Traffic& part, double weight, Traffic& all) {
  all.calls_per_second += weight * part.calls_per_second;
  all.seconds.insert(all.seconds.end(), part.seconds.begin(), part.seconds.end());
}

// Calls from now until the end. A call counts by the share of it that falls after the start and
// before the end, so the rate is right also when calls are few or callers get uneven turns.
absl::StatusOr<Traffic> CallThroughout(const Action& call, double start, double end) {
  Traffic own;
  for (double before = Now(); before < end || own.seconds.empty();) {
    HASHERY_RETURN_IF_ERROR(call());
    const double after = Now();
    if (after > start) own.seconds.push_back(after - before);
    const double inside = std::min(after, end) - std::max(before, start);
    if (inside > 0) own.calls_per_second += inside / (after - before) / (end - start);
    before = after;
  }
  return own;
}

}  // namespace

absl::StatusOr<Crowd> Crowd::Connect(int callers, const NewCaller& new_caller) {
  Crowd crowd;
  for (int number = 0; number < callers; ++number) {
    HASHERY_ASSIGN_OR_RETURN(crowd.calls_.emplace_back(), new_caller(number));
    HASHERY_RETURN_IF_ERROR(crowd.calls_.back()());
  }
  return crowd;
}

absl::StatusOr<Traffic> Crowd::Drive(double seconds) const {
  // Starting hundreds of threads takes a while, and the first would have the server to themselves.
  std::promise<double> window;
  const auto run = [seconds](const Action& call, const std::shared_future<double>& start) {
    return CallThroughout(call, start.get(), start.get() + seconds);
  };
  const std::shared_future<double> start = window.get_future();
  std::vector<std::future<absl::StatusOr<Traffic>>> threads;
  threads.reserve(calls_.size());
  for (const Action& call : calls_) {
    threads.push_back(std::async(std::launch::async, run, std::cref(call), start));
  }
  window.set_value(Now() + seconds / 5);
  Traffic all;
  for (auto& thread : threads) {
    HASHERY_ASSIGN_OR_RETURN(const Traffic own, thread.get());
    AddTraffic(own, 1, all);
  }
  return all;
}

absl::StatusOr<Traffic> Drive(int callers, double seconds, const NewCaller& new_caller) {
  HASHERY_ASSIGN_OR_RETURN(const Crowd crowd, Crowd::Connect(callers, new_caller));
  return crowd.Drive(seconds);
}

absl::StatusOr<std::vector<Traffic>> DriveInTurns(const std::vector<Crowd>& crowds,
                                                  double seconds) {
  constexpr int kTurns = 3;
  std::vector<Traffic> all(crowds.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < crowds.size(); ++i) {
      HASHERY_ASSIGN_OR_RETURN(const Traffic part, crowds[i].Drive(seconds / kTurns));
      AddTraffic(part, 1.0 / kTurns, all[i]);
    }
  }
  return all;
}

void ReportScore(Run& run, Score score, const Entrant& entrant, const Traffic& traffic) {
  switch (score) {
    case Score::kKeys:
      return run.Report(entrant.name,
                        traffic.calls_per_second * static_cast<double>(entrant.keys) / 1e6,
                        "M keys/s");
    case Score::kCalls:
      return run.Report(entrant.name, traffic.calls_per_second / 1e3, "k calls/s");
    case Score::kLatency:
      run.Report(entrant.name + ".median", traffic.Microseconds(0.5), "us");
      return run.Report(entrant.name + ".p99", traffic.Microseconds(0.99), "us");
  }
}

absl::Status Contest(Run& run, Score score, int callers, double seconds,
                     const std::vector<Entrant>& entrants) {
  std::vector<Crowd> crowds;
  for (const Entrant& entrant : entrants) {
    HASHERY_ASSIGN_OR_RETURN(crowds.emplace_back(),
                             WithContext(Crowd::Connect(callers, entrant.caller), entrant.name));
  }
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Traffic> traffic, DriveInTurns(crowds, seconds));
  for (size_t i = 0; i < entrants.size(); ++i) ReportScore(run, score, entrants[i], traffic[i]);
  return absl::OkStatus();
}

void FillWithKeys(std::span<uint64_t> keys, int64_t end, int seed) {
  std::mt19937_64 random(seed);
  for (uint64_t& key : keys) key = Numbering::KeyOf(static_cast<int64_t>(random() % end));
}

KeyBatches::KeyBatches(int64_t batch, int64_t table_size, int seed)
    : batch_(batch), keys_(batch * std::clamp<int64_t>((int64_t{2} << 20) / batch, 1, 2048)) {
  FillWithKeys(keys_, table_size, seed);
}

std::span<const uint64_t> KeyBatches::Next() {
  next_ = (next_ + batch_) % keys_.size();
  return std::span(keys_).subspan(next_, batch_);
}

}  // namespace hashery::bench
