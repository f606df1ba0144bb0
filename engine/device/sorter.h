#pragma once

#include <cstdint>

#include "engine/core/internal/arithmetic.h"
#include "engine/device/device.h"
#include "engine/device/executor.h"

namespace hashery {

// Holds keys on the device, each with a 32-bit value or none, and sorts them, stably. It takes all
// its memory at creation, so that sorting cannot fail half-way through a request.
template <typename Key>
class Sorter {
 public:
  static absl::StatusOr<Sorter> Create(Device& device, int64_t count, bool has_values = true) {
    constexpr int64_t kAlignment = 256;
    const auto aligned = [](int64_t bytes) { return RoundUp(bytes, kAlignment); };
    const int64_t key_bytes = aligned(count * int64_t{sizeof(Key)});
    const int64_t value_bytes = has_values ? aligned(count * int64_t{sizeof(uint32_t)}) : 0;
    const int64_t scratch_bytes = device.SortScratchBytes(count, sizeof(Key));

    Sorter sorter(device);
    HASHERY_ASSIGN_OR_RETURN(sorter.memory_,
                             device.Allocate(2 * (key_bytes + value_bytes) + scratch_bytes));
    std::byte* keys = sorter.memory_.data();
    std::byte* values = keys + 2 * key_bytes;
    sorter.job_ = {.keys = reinterpret_cast<Key*>(keys),
                   .spare_keys = reinterpret_cast<Key*>(keys + key_bytes),
                   .values = reinterpret_cast<uint32_t*>(values),
                   .spare_values = reinterpret_cast<uint32_t*>(values + value_bytes),
                   .count = count,
                   .scratch = values + 2 * value_bytes,
                   .scratch_bytes = scratch_bytes};
    if (!has_values) sorter.job_.values = sorter.job_.spare_values = nullptr;
    return sorter;
  }

  // Fill these, sort, and ask for them again.
  Key* keys() const { return job_.keys; }
  uint32_t* values() const { return job_.values; }

  // Leaves only the first pairs.
  void Truncate(int64_t count) { job_.count = count; }
  int64_t count() const { return job_.count; }

  // Orders the pairs by bits [begin_bit, end_bit) of the key. Time grows with the number of bits.
  void Sort(int begin_bit, int end_bit) {
    job_.begin_bit = begin_bit;
    job_.end_bit = end_bit;
    if (job_.count > 1 && begin_bit < end_bit) device_->Sort(job_);
  }

  // ForEach and then Sort, which a GPU does in one launch if they are short. The step writes pair i
  // in two halves, as step.Store(i, step.Load(i)), so that many loads can be under way at once.
  template <typename Step>
  void FillAndSort(const Step& step, int begin_bit, int end_bit) {
    job_.begin_bit = begin_bit;
    job_.end_bit = end_bit;
    if constexpr (HASHERY_WITH_CUDA) {
      const bool sorts = job_.count > 1 && begin_bit < end_bit;
      if (sorts && device_->is_cuda() && gpu::TryToFillAndSort(*device_, job_, step)) return;
    }
    ForEach(*device_, job_.count, step);
    Sort(begin_bit, end_bit);
  }

 private:
  explicit Sorter(Device& device) : device_(&device) {}

  Device* device_;
  Buffer<std::byte> memory_;
  SortJob<Key> job_{};
};

}  // namespace hashery
