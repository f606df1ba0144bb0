#pragma once

// What the rest of the engine sees of CUDA: declarations that compile without the toolkit.

#include <cstdint>
#include <memory>

#include "engine/device/device.h"
#include "engine/device/partitions.h"

namespace hashery::gpu {

// Fails, with the cause, if there is no driver, no such GPU, or no code built for it.
absl::StatusOr<std::unique_ptr<Device>> Open(int ordinal, int64_t memory_limit);

// Defined in launch.cuh. `device` is one that Open returned.
template <typename Step>
void ForEach(Device& device, int64_t count, const Step& step);
template <typename Step>
void ForEachInWarps(Device& device, int64_t count, const Step& step);
template <typename Step>
void ForEachTile(Device& device, int64_t count, int64_t pieces, const Step& step);
template <typename Step>
void Scan(Device& device, int64_t count, const Step& step);

// Defined in resident_sort.cuh. False if it has done nothing, since the job is too long.
template <typename Step>
bool TryToFillAndSort(Device& device, SortJob<uint64_t>& job, const Step& step);

// Defined in partition.cuh.
template <typename Step>
void Partition(Device& device, const PartitionView& view, const Step& step);
template <typename Step>
void ForEachByPart(Device& device, const PartitionView& view, const Step& step);

absl::StatusOr<int64_t> WaitForScanTotal(Device& device);

}  // namespace hashery::gpu
