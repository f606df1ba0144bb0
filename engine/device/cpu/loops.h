#pragma once

// The CPU executor. executor.h says what each loop promises.

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/scan_step.h"

namespace hashery::cpu {

// About as many cache misses as a core keeps in flight.
inline constexpr int64_t kPrefetchDistance = 16;

template <typename Step, typename Body>
void ForEach(CpuDevice& device, int64_t count, int64_t pieces, const Step& step, const Body& body) {
  const int64_t length = device.ChunkLength(count, pieces);
  device.RunChunks(CeilDiv(count, length), [&](int64_t chunk) __attribute__((flatten)) {
    // A local copy stays in registers: a store through one of its pointers cannot change it.
    const Step local_step = step;
    const int64_t end = std::min(count, (chunk + 1) * length);
    for (int64_t i = chunk * length; i < end; ++i) {
      if constexpr (requires { local_step.Prefetch(i); }) {
        if (i + kPrefetchDistance < end) local_step.Prefetch(i + kPrefetchDistance);
      }
      body(local_step, i);
    }
  });
}

template <typename Step>
uint64_t Scan(CpuDevice& device, int64_t count, const Step& step) {
  const int64_t length = device.ChunkLength(count, 1);
  const int64_t chunks = CeilDiv(count, length);
  std::vector<uint64_t> before(chunks);
  device.RunChunks(chunks - 1, [&](int64_t chunk) {
    uint64_t sum = 0;
    for (int64_t i = chunk * length; i < (chunk + 1) * length; ++i) {
      sum += static_cast<uint64_t>(CountOf(step, i));
    }
    before[chunk] = sum;
  });
  uint64_t total = 0;
  for (uint64_t& sum : before) total += std::exchange(sum, total);

  device.RunChunks(chunks, [&](int64_t chunk) {
    const Step local_step = step;
    const int64_t end = std::min(count, (chunk + 1) * length);
    uint64_t sum = before[chunk];
    for (int64_t i = chunk * length; i < end; ++i) {
      const auto own = CountOf(local_step, i);
      local_step.Emit(i, sum, own);
      sum += static_cast<uint64_t>(own);
    }
    if (chunk == chunks - 1) total = sum;
  });
  return total;
}

}  // namespace hashery::cpu
