#pragma once

#include <cstdint>

#include "engine/batching/runtime_options.h"
#include "engine/device/device.h"

namespace hashery {

// Each is a flag of the same name, and 0 stands for its default. docs/limits.md describes them.
struct ServerLimits {
  int64_t max_message_size = 0;
  int64_t max_queued_bytes = 0;
  int64_t max_kept_result_bytes = 0;
  int64_t max_calls = 0;
  int64_t max_connections = 0;
  int64_t max_streams = 0;
  int64_t max_sockets = 0;
  int64_t max_buffers = 0;
  int64_t max_buffer_bytes = 0;

  // The defaults share the host's memory that the device and host columns leave, so that they fit
  // in it together.
  ServerLimits WithDefaults(Device& device) const;
  // For those that the runtime enforces.
  void ApplyTo(RuntimeOptions& options) const;
};

}  // namespace hashery
