#pragma once

#include <cstdint>

#include "engine/device/cpu/thread_pool.h"
#include "engine/device/device.h"

namespace hashery {

int64_t RadixSortScratchBytes(const ThreadPool& pool, int64_t count);

// Least significant digit first, with one run of the input for each thread.
template <typename Key>
void RadixSort(ThreadPool& pool, SortJob<Key>& job);

}  // namespace hashery
