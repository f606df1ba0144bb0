#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/core/table_spec.h"
#include "engine/device/device.h"
#include "engine/embedding/lookups.h"
#include "engine/library/embedding_args.h"
#include "engine/library/spans.h"
#include "engine/mapped/pages.h"
#include "engine/table/batches.h"

namespace hashery::library {

// Checks the arrays of one call, and turns them into what the engine takes. After the first error,
// which status() keeps, what it returns is not to be used. It lives within a turn on the device.
class Arguments {
 public:
  explicit Arguments(Device& device) : device_(&device) {}
  // For a mapped table, which has no turns, takes no bools and gives no scratch memory.
  explicit Arguments(const mapped::Pages& pages) : pages_(&pages) {}

  Device& device() const { return *device_; }
  const absl::Status& status() const { return status_; }
  // The entries that each array must have.
  int64_t count() const { return count_; }

  void SetCount(const std::string& field, int64_t count);
  // An input that sets the count.
  const void* List(const std::string& field, engine::ConstSpan list, const TensorType& entry);
  const void* Input(const std::string& field, engine::ConstSpan values, const TensorType& entry);

  // For an output that is not wanted, these give scratch memory.
  void* Output(const std::string& field, const std::optional<engine::MutableSpan>& values,
               const TensorType& entry);
  template <typename T>
  T* Output(const std::string& field, const std::optional<std::span<T>>& values) {
    return static_cast<T*>(
        Output(field, std::optional<engine::MutableSpan>(values), {DTypeOf<T>()}));
  }

  std::vector<ColumnInput> Inputs(const TableSpec& spec,
                                  const std::vector<engine::InputColumn>& columns);
  std::vector<ColumnOutput> Outputs(const TableSpec& spec,
                                    const std::vector<engine::OutputColumn>& columns);

  // These two return their error, and leave the table out. The count is then that of the bags.
  absl::StatusOr<embedding::Bags> Bags(const TableSpec& spec, engine::ConstSpan keys,
                                       const engine::Bags& bags, const std::string& column);
  absl::StatusOr<embedding::Lookup> Lookup(const TableSpec& spec, const engine::PoolArgs& args);

 private:
  struct Extent {
    std::string field;
    uintptr_t begin;
    uintptr_t end;
    bool is_output;
  };

  absl::Status Check(const std::string& field, engine::ConstSpan values, const TensorType& entry,
                     bool is_output);
  template <typename Checked, typename Given>
  std::vector<Checked> Columns(const TableSpec& spec, const std::vector<Given>& columns);

  Device* device_ = nullptr;
  const mapped::Pages* pages_ = nullptr;
  absl::Status status_;
  int64_t count_ = 0;
  std::vector<Extent> extents_;
  std::vector<Buffer<std::byte>> scratch_;
};

}  // namespace hashery::library
