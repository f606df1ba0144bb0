#include "engine/device/cpu/cpu_device.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/cores.h"
#include "engine/device/cpu/host_memory.h"

namespace hashery {
namespace {

// Less work than this is done sooner than another thread wakes up.
constexpr int64_t kShortestChunk = 16384;
constexpr int64_t kChunksPerThread = 4;

int ThreadCount(const CpuDevice::Options& options) {
  return options.threads > 0 ? options.threads : UsableCores();
}

}  // namespace

CpuDevice::CpuDevice(const Options& options, Kind kind)
    : Device("cpu",
             absl::StrCat(ThreadCount(options), " CPU thread", ThreadCount(options) > 1 ? "s" : ""),
             kind, options.memory_limit > 0 ? options.memory_limit : DefaultCpuMemoryLimit()),
      pool_(ThreadCount(options)),
      pinned_({AllocateHostMemory, std::free, /*smallest_block=*/256}) {}

int64_t CpuDevice::ChunkLength(int64_t count, int64_t pieces_per_element) const {
  if (threads() == 1) return count;
  return std::max(CeilDiv(kShortestChunk, pieces_per_element),
                  CeilDiv(count, threads() * kChunksPerThread));
}

void CpuDevice::RunChunks(int64_t chunks, absl::FunctionRef<void(int64_t)> task) {
  pool_.Run(chunks, task);
}

std::unique_ptr<Mapping> CpuDevice::NewMapping(Placement /*placement*/) { return NewHostMapping(); }

void CpuDevice::ForEachBlock(int64_t bytes, absl::FunctionRef<void(int64_t, int64_t)> task) {
  constexpr int64_t kBlock = Mapping::kUnit;
  pool_.Run(CeilDiv(bytes, kBlock),
            [&](int64_t i) { task(i * kBlock, std::min(kBlock, bytes - i * kBlock)); });
}

void CpuDevice::Fill(void* to, uint8_t byte, int64_t bytes) {
  ForEachBlock(bytes, [=](int64_t offset, int64_t length) {
    std::memset(static_cast<char*>(to) + offset, byte, length);
  });
}

void CpuDevice::Copy(void* to, const void* from, int64_t bytes) {
  // The thread pool is for the lanes that compute.
  if (bytes > 0 && OnLane::current() == Lane::kCopies) {
    std::memcpy(to, from, bytes);
    return;
  }
  ForEachBlock(bytes, [=](int64_t offset, int64_t length) {
    std::memcpy(static_cast<char*>(to) + offset, static_cast<const char*>(from) + offset, length);
  });
}

absl::StatusOr<void*> CpuDevice::AllocateBytes(int64_t bytes, MemoryKind kind) {
  return kind == MemoryKind::kPinned ? pinned_.Allocate(bytes) : AllocateHostMemory(bytes);
}

void CpuDevice::FreeBytes(void* data, int64_t bytes, MemoryKind kind) {
  kind == MemoryKind::kPinned ? pinned_.Free(data, bytes) : std::free(data);
}

absl::Status CpuDevice::ReadBytes(void* to, const void* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

}  // namespace hashery
