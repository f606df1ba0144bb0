// The CPU's sort: least significant digit first, with one run of the input for each thread.
#include <algorithm>
#include <utility>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cpu/cpu_device.h"

namespace hashery {
namespace {

// A run's counters then fit the first-level cache.
constexpr int kWidestDigit = 11;
constexpr int64_t kCountersPerRun = int64_t{1} << kWidestDigit;
constexpr int64_t kShortestRun = 32768;

int64_t RunCount(const ThreadPool& pool, int64_t count) {
  return std::clamp<int64_t>(count / kShortestRun, 1, pool.threads());
}

template <typename Key>
void SortByDigit(ThreadPool& pool, const SortJob<Key> job, int shift, int bits) {
  const int64_t runs = RunCount(pool, job.count);
  const int64_t digits = int64_t{1} << bits;
  const auto counters = [&](int64_t run) {
    return reinterpret_cast<uint32_t*>(job.scratch) + run * kCountersPerRun;
  };
  const auto start = [&](int64_t run) { return job.count * run / runs; };
  const auto digit_of = [=](Key key) { return (key >> shift) & (digits - 1); };

  pool.Run(runs, [&](int64_t run) {
    uint32_t* histogram = counters(run);
    std::fill_n(histogram, digits, 0);
    for (int64_t i = start(run), end = start(run + 1); i < end; ++i) {
      ++histogram[digit_of(job.keys[i])];
    }
  });
  uint32_t placed = 0;
  for (int64_t digit = 0; digit < digits; ++digit) {
    for (int64_t run = 0; run < runs; ++run) placed += std::exchange(counters(run)[digit], placed);
  }
  pool.Run(runs, [&](int64_t run) {
    uint32_t* next = counters(run);
    for (int64_t i = start(run), end = start(run + 1); i < end; ++i) {
      const uint32_t to = next[digit_of(job.keys[i])]++;
      job.spare_keys[to] = job.keys[i];
      if (job.values != nullptr) job.spare_values[to] = job.values[i];
    }
  });
}

template <typename Key>
void RadixSort(ThreadPool& pool, SortJob<Key>& job) {
  const int total_bits = job.end_bit - job.begin_bit;
  const auto bits = static_cast<int>(CeilDiv(total_bits, CeilDiv(total_bits, kWidestDigit)));
  for (int shift = job.begin_bit; shift < job.end_bit; shift += bits) {
    SortByDigit(pool, job, shift, std::min(bits, job.end_bit - shift));
    job.SwapWithSpares();
  }
}

}  // namespace

int64_t CpuDevice::SortScratchBytes(int64_t count, int /*key_bytes*/) {
  return RunCount(pool_, count) * kCountersPerRun * int64_t{sizeof(uint32_t)};
}

void CpuDevice::Sort(SortJob<uint32_t>& job) { RadixSort(pool_, job); }
void CpuDevice::Sort(SortJob<uint64_t>& job) { RadixSort(pool_, job); }

}  // namespace hashery
