#include "server/server_limits.h"

#include <algorithm>

#include "engine/core/internal/limits.h"
#include "engine/device/cpu/host_memory.h"
#include "engine/storage/descriptors.h"

namespace hashery {
namespace {

constexpr int64_t kKibibyte = 1024;
constexpr int64_t kGibibyte = int64_t{1} << 30;

// Generous figures for what one of each costs. A call's includes a small request and its reply.
constexpr int64_t kCallBytes = 64 * kKibibyte;
constexpr int64_t kConnectionBytes = 64 * kKibibyte;
constexpr int64_t kThreadBytes = 128 * kKibibyte;

int64_t MemoryForCallers(Device& device) {
  const int64_t host = HostMemoryBytes();
  const int64_t usable = device.is_cpu() ? host : HostMemoryBesideGpu();
  return std::max(usable - device.MostHostBytes(), host / 8);
}

void SetDefault(int64_t& limit, int64_t affordable, int64_t most) {
  if (limit == 0) limit = std::clamp<int64_t>(affordable, 1, most);
}

}  // namespace

ServerLimits ServerLimits::WithDefaults(Device& device) const {
  const int64_t memory = MemoryForCallers(device);
  // For the things that are counted by number. A quarter of it is left to the program itself.
  const int64_t overhead = std::clamp(kGibibyte, memory / 8, memory / 2);
  // In sixteenths: ten for queued bytes, each of which is held twice while it is parsed or logged,
  // four for staging buffers, one for kept results, and one for the pool of idle blocks.
  const int64_t sixteenth = (memory - overhead) / 16;

  ServerLimits limits = *this;
  SetDefault(limits.max_message_size, 5 * sixteenth, kDefaultMaxMessageBytes);
  SetDefault(limits.max_queued_bytes, 5 * sixteenth, 8 * kGibibyte);
  SetDefault(limits.max_buffer_bytes, 4 * sixteenth, INT64_MAX);
  SetDefault(limits.max_kept_result_bytes, sixteenth, kGibibyte / 4);
  // A low --max-queued-bytes bounds small calls too.
  const int64_t for_calls = std::max(limits.max_queued_bytes, 1024 * kCallBytes);
  SetDefault(limits.max_calls, std::min(overhead / 4, for_calls) / kCallBytes, 65536);
  SetDefault(limits.max_connections, overhead / 4 / kConnectionBytes, DescriptorLimit());
  SetDefault(limits.max_streams, overhead / 8 / kThreadBytes, 1024);
  SetDefault(limits.max_sockets, overhead / 8 / kThreadBytes, 1024);
  SetDefault(limits.max_buffers, 4096, 4096);
  return limits;
}

void ServerLimits::ApplyTo(RuntimeOptions& options) const {
  options.max_message_bytes = max_message_size;
  options.kept_result_bytes = max_kept_result_bytes;
  // So that one session cannot take it all. Pipelines stop short of this many calls.
  BatcherOptions& batcher = options.batcher;
  batcher.max_queued_bytes = max_queued_bytes / 2;
  batcher.max_queued_jobs = std::min(batcher.max_queued_jobs, max_calls / 8 * 5 + 1);
}

}  // namespace hashery
