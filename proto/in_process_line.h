#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "engine/core/tensor.h"
#include "hashery/v1/same_host.pb.h"

namespace hashery {

// What a socket is on the same-host channel, for a client in the server's process.
// native/hashery_native.h describes its calls. It is for one thread at a time.
class InProcessLine {
 public:
  static constexpr uint64_t kHeldBuffer = UINT32_MAX;

  // The caller's own memory.
  struct Lent {
    std::span<std::byte> bytes;
    Memory memory = Memory::kHost;
    bool is_room = false;  // For one result.
  };

  InProcessLine() = default;
  InProcessLine(const InProcessLine&) = delete;
  InProcessLine& operator=(const InProcessLine&) = delete;
  virtual ~InProcessLine() = default;

  // Puts any failure in the reply's outcome. Gives the size of kHeldBuffer.
  virtual int64_t Call(const v1::SameHostRequest& request, std::span<const Lent> buffers,
                       std::optional<void*> stream, v1::SameHostReply& reply) = 0;
  // Moves the tensor at this offset of kHeldBuffer to `to`, or drops it if that has no address.
  virtual absl::Status Fetch(int64_t offset, const Lent& to) = 0;
};

}  // namespace hashery
