#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/table/table.h"
#include "tests/engine/support/calls.h"

namespace hashery {

// Into both of the device's budgets: see MemoryBudget::InjectFaults.
inline void InjectFaults(Device& device, const std::function<bool()>& should_fail) {
  device.budget().InjectFaults(should_fail);
  device.budget(Placement::kHost).InjectFaults(should_fail);
}

// A real table that takes calls in host memory. Each array goes to an address that is aligned only
// to its dtype half of the time, and outputs start poisoned.
class DeviceTable {
 public:
  DeviceTable(Device& device, const TableSpec& spec, const TableOptions& options);

  Table* operator->() const { return table_.get(); }
  Table& operator*() const { return *table_; }

  // `should_fail` sees each allocation that the table itself makes.
  Outcome Apply(const Call& call, const std::function<bool()>& should_fail = nullptr);

 private:
  std::byte* Place(const TensorType& type, const std::string* contents = nullptr);

  Device& device_;
  std::unique_ptr<Table> table_;
  std::vector<Buffer<std::byte>> arrays_;
  bool misalign_ = false;
};

}  // namespace hashery
