#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "bench/measure.h"

namespace hashery::bench {

// Connects one caller, and gives what makes and checks its next call.
using NewCaller = std::function<absl::StatusOr<Action>(int number)>;

struct Traffic {
  double calls_per_second = 0;
  std::vector<double> seconds;  // Of each call.

  double Microseconds(double share) const { return Quantile(seconds, share) * 1e6; }
};

// Callers that are connected, and have each made a first call.
class Crowd {
 public:
  static absl::StatusOr<Crowd> Connect(int callers, const NewCaller& new_caller);

  // Each caller has a thread, and makes one call after another: for a fifth of the time to warm up,
  // and then for the time.
  absl::StatusOr<Traffic> Drive(double seconds) const;

 private:
  std::vector<Action> calls_;
};

absl::StatusOr<Traffic> Drive(int callers, double seconds, const NewCaller& new_caller);

// Gives each crowd the time in several short turns. A virtual machine's time to wake a thread
// drifts from second to second, and this way all meet the same.
absl::StatusOr<std::vector<Traffic>> DriveInTurns(const std::vector<Crowd>& crowds, double seconds);

// Figures that are compared with each other are measured in turns, on servers that run at once.
struct Entrant {
  std::string name;  // Of its figures.
  NewCaller caller;
  int64_t keys = 0;  // In a call, for Score::kKeys.
};

// Keys a second, calls a second, or the median and the p99 of a call's time.
enum class Score : uint8_t { kKeys, kCalls, kLatency };

void ReportScore(Run& run, Score score, const Entrant& entrant, const Traffic& traffic);

// Each entrant has this many callers, and this much time.
absl::Status Contest(Run& run, Score score, int callers, double seconds,
                     const std::vector<Entrant>& entrants);

// Random numbers below `end`, turned into keys.
void FillWithKeys(std::span<uint64_t> keys, int64_t end, int seed);

// Batches of random present keys: enough of them that a cache does not hold their rows.
class KeyBatches {
 public:
  KeyBatches(int64_t batch, int64_t table_size, int seed);

  std::span<const uint64_t> Next();
  // Each batch is a part of this.
  std::span<const uint64_t> all() const { return keys_; }

 private:
  size_t batch_;
  std::vector<uint64_t> keys_;
  size_t next_ = 0;
};

}  // namespace hashery::bench
