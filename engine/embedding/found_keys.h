#pragma once

#include <span>
#include <vector>

#include "engine/embedding/bags.h"
#include "engine/embedding/key_steps.h"

namespace hashery::embedding {

// How many of the first requests fit in one launch, whose keys and rows are numbered in 32 bits.
// It is at least one.
size_t CountOneLaunch(std::span<const Bags* const> requests);

// The rows of several tables' keys and their checked bags, which both lookups and updates start
// from. The device must be waited for before this object is dropped.
class FoundKeys {
 public:
  // One request's arrays, in device memory.
  struct Part {
    // With the table as it is now.
    KeysPart ForSearch() const;

    const Bags* bags = nullptr;
    Keys keys;
    std::byte* copy_of_keys = nullptr;
    int64_t first_key = 0;       // Among the keys of all the parts.
    int32_t* rows = nullptr;     // A row, kNoRow or kLeftOut.
    uint32_t* splits = nullptr;  // Null if each key is a bag.
    float* sizes = nullptr;      // Null unless the bags' means are wanted.
    Report* report = nullptr;
  };

  explicit FoundKeys(Device& device) : device_(device) {}

  // `bags` must outlive this object. If the keys may be inserted, they get a private copy.
  void Add(const Bags& bags, bool may_insert);
  // Takes the memory, and queues the steps. Call it once, after the last Add. With
  // `late_refusal`, the reports stay on the device, and bad row splits raise that flag too.
  absl::Status Find(uint32_t* late_refusal = nullptr);

  std::span<const Part> parts() const { return parts_; }
  int64_t key_count() const { return key_count_; }

  // Queues a copy of the reports, which report() has after the device's next Wait.
  void DownloadReports() const;
  const Report& report(size_t part) const { return reports_on_host_.data()[part]; }
  // Once the reports have arrived.
  absl::Status CheckSplits() const;

 private:
  absl::Status AllocateArrays();
  void QueueSplits(uint32_t* late_refusal) const;

  Device& device_;
  std::vector<Part> parts_;
  std::vector<bool> may_insert_;
  int64_t key_count_ = 0;
  Buffer<std::byte> arrays_;
  Buffer<Report> reports_on_host_;
};

}  // namespace hashery::embedding
