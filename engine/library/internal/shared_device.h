#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/core/internal/mutex.h"
#include "engine/device/device.h"
#include "engine/library/internal/arguments.h"
#include "engine/table/table.h"

namespace hashery::library {

// A device, which serves one thread at a time, made fit for all the threads of another's program.
class SharedDevice {
 public:
  static absl::StatusOr<std::shared_ptr<SharedDevice>> Open(absl::string_view name,
                                                            int64_t memory_limit,
                                                            int64_t host_column_limit);

  explicit SharedDevice(std::unique_ptr<Device> device) : device_(std::move(device)) {}
  ~SharedDevice();

  // Outside Run and Free, only for what Device lets any thread read.
  Device& device() const { return *device_; }

  // Takes a turn on the device. With a stream, `work` is ordered as if it were queued there.
  absl::Status Run(std::optional<engine::Stream> stream, absl::FunctionRef<absl::Status()> work);
  // Takes a turn to give memory back, after the stream's work. Nothing refuses it.
  void Free(std::optional<engine::Stream> stream, absl::FunctionRef<void()> free);

 private:
  Mutex mutex_;
  std::unique_ptr<Device> device_;
  // A GPU's fault. Calls that do not wait would not see it again.
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
};

class SharedTable {
 public:
  SharedTable(std::shared_ptr<SharedDevice> device, std::unique_ptr<Table> table)
      : device_(std::move(device)), spec_(table->spec()), table_(std::move(table)) {}
  ~SharedTable();

  const TableSpec& spec() const { return spec_; }

  // As SharedDevice's, once the keys whose time is up have gone.
  absl::Status Run(std::optional<engine::Stream> stream,
                   absl::FunctionRef<absl::Status(Table&, Arguments&)> work);
  // The same for a caller that has a turn already. The table is for use until that turn ends.
  absl::StatusOr<Table*> InTurnOf(const SharedDevice& device);

 private:
  const std::shared_ptr<SharedDevice> device_;
  const TableSpec spec_;
  std::unique_ptr<Table> table_;  // Used only within a turn.
};

}  // namespace hashery::library
