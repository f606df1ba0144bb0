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

// Each caller has a thread, and makes one call after another: for a fifth of the time to warm up,
// and then for the time.
absl::StatusOr<Traffic> Drive(int callers, double seconds, const NewCaller& new_caller);

// Random numbers below `end`, turned into keys.
void FillWithKeys(std::span<uint64_t> keys, int64_t end, int seed);

// Batches of random present keys: enough of them that a cache does not hold their rows.
class KeyBatches {
 public:
  KeyBatches(int64_t batch, int64_t table_size, int seed);

  std::span<const uint64_t> Next();

 private:
  size_t batch_;
  std::vector<uint64_t> keys_;
  size_t next_ = 0;
};

}  // namespace hashery::bench
