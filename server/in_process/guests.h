#pragma once

// The way in for threads of the server's own process. A call is a function call, on the caller's
// thread and stream (engine/device/guest.h), and its tensors stay in the caller's memory.

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/core/internal/mutex.h"
#include "engine/device/device.h"
#include "proto/in_process_line.h"

namespace hashery {

class GuestHandler;
struct ServerContext;

// All the lines of one server, which they may outlive. Any thread may call.
class Guests {
 public:
  static absl::StatusOr<std::shared_ptr<Guests>> Open(ServerContext& context);

  // Refuses new calls, waits for the others, and drops all that the lines hold.
  void Close();
  bool is_closed();

 private:
  friend class GuestLine;
  explicit Guests(ServerContext& context) : context_(context) {}

  // Runs `use` while the server cannot stop, or else gives UNAVAILABLE.
  absl::Status Visit(absl::FunctionRef<absl::Status()> use);

  ServerContext& context_;
  Buffer<uint32_t> late_refusals_;  // For OnStream: a flag for each thread.
  Mutex mutex_;
  CondVar has_left_;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
  int visitors_ ABSL_GUARDED_BY(mutex_) = 0;
  // One for each line that has had a call. A line uses its own only during a visit.
  std::list<std::shared_ptr<GuestHandler>> handlers_ ABSL_GUARDED_BY(mutex_);
};

class GuestLine final : public InProcessLine {
 public:
  explicit GuestLine(std::shared_ptr<Guests> guests) : guests_(std::move(guests)) {}
  ~GuestLine() override;

  int64_t Call(const v1::SameHostRequest& request, std::span<const Lent> buffers,
               std::optional<void*> stream, v1::SameHostReply& reply) override;
  absl::Status Fetch(int64_t offset, const Lent& to) override;

 private:
  const std::shared_ptr<Guests> guests_;
  GuestHandler* handler_ = nullptr;  // Null before the first call.
};

}  // namespace hashery
