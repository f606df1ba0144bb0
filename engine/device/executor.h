#pragma once

// Runs steps. A step is the work for one element, written once as a small struct of plain views
// with HASHERY_HOST_DEVICE methods; the device's executor owns the loop around it. Elements run in
// any order and at the same time, and a step starts after the one queued before it has ended.
//
// Code that queues steps is ordinary C++. Each folder's one .cu file lists its steps with the
// macros of cuda/launch.cuh, and a step missing from that list is a link error.

#include <cstdint>

#include "engine/device/cpu/loops.h"
#include "engine/device/cuda/launch.h"
#include "engine/device/device.h"
#include "engine/device/tile.h"

namespace hashery {

// Calls step(i) for each i below `count`. If the step has Prefetch(i), the CPU calls it a little
// ahead. `weight` is how many elements of the usual size each one's work amounts to.
template <typename Step>
void ForEach(Device& device, int64_t count, const Step& step, int64_t weight = 1) {
  if (count == 0) return;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) return gpu::ForEach(device, count, step);
  }
  cpu::ForEach(static_cast<CpuDevice&>(device), count, weight, step,
               [](const Step& local, int64_t i) { local(i); });
}

// Calls step(i, active), for steps whose threads help each other. On the GPU every thread of a warp
// is called, and those past `count` are not active.
template <typename Step>
void ForEachInWarps(Device& device, int64_t count, const Step& step) {
  if (count == 0) return;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) return gpu::ForEachInWarps(device, count, step);
  }
  cpu::ForEach(static_cast<CpuDevice&>(device), count, 1, step,
               [](const Step& local, int64_t i) { local(i, true); });
}

// Calls step(i, tile) on each thread of a tile, for elements of `pieces` pieces each.
template <typename Step>
void ForEachTile(Device& device, int64_t count, int64_t pieces, const Step& step) {
  if (count == 0) return;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) return gpu::ForEachTile(device, count, pieces, step);
  }
  cpu::ForEach(static_cast<CpuDevice&>(device), count, pieces, step,
               [](const Step& local, int64_t i) { local(i, Tile{}); });
}

// A prefix sum with both ends fused in: calls step.Emit(i, before, own), where `own` is
// step.Count(i) and `before` is the sum of the counts of the elements before i. Count may be called
// twice, and must not read what Emit writes for another element. It may return a struct that
// converts to the count, to tell Emit more, and may come in two halves (scan_step.h).
template <typename Step>
void Scan(Device& device, int64_t count, const Step& step) {
  if (count == 0) return;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) return gpu::Scan(device, count, step);
  }
  cpu::Scan(static_cast<CpuDevice&>(device), count, step);
}

// Scan, which then waits for the device and returns the sum of all counts.
template <typename Step>
absl::StatusOr<int64_t> ScanAndCount(Device& device, int64_t count, const Step& step) {
  if (count == 0) return 0;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) {
      gpu::Scan(device, count, step);
      return gpu::WaitForScanTotal(device);
    }
  }
  const uint64_t total = cpu::Scan(static_cast<CpuDevice&>(device), count, step);
  HASHERY_RETURN_IF_ERROR(device.Wait());
  return static_cast<int64_t>(total);
}

// Fills the view (partitions.h). Element i has the key step.KeyOf(step.Load(i)), in two halves so
// that many loads can be under way at once.
template <typename Step>
void Partition(Device& device, const PartitionView& view, const Step& step) {
  if (view.count == 0) return;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) return gpu::Partition(device, view, step);
  }
  // The CPU prefetches instead, and only tests come here. For them any new order will do.
  const auto reverse = [view](const Step& local, int64_t i) {
    const int64_t first = i & -PartitionView::kSpan;
    const int64_t j = std::min(first + PartitionView::kSpan, view.count) - 1 - (i - first);
    view.keys[j] = local.KeyOf(local.Load(i));
    view.links[i] = static_cast<uint16_t>(j - first);
  };
  cpu::ForEach(static_cast<CpuDevice&>(device), view.count, 1, step, reverse);
}

// ForEachInWarps over the positions of the new order, one part after another.
template <typename Step>
void ForEachByPart(Device& device, const PartitionView& view, const Step& step) {
  if (view.count == 0) return;
  if constexpr (HASHERY_WITH_CUDA) {
    if (device.is_cuda()) return gpu::ForEachByPart(device, view, step);
  }
  cpu::ForEach(static_cast<CpuDevice&>(device), view.count, 1, step,
               [](const Step& local, int64_t j) { local(j, true); });
}

}  // namespace hashery
