#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cpp/connect_options.h"
#include "client/cpp/transport/process.h"
#include "engine/core/durability.h"
#include "engine/core/internal/mutex.h"

// What makes a call safe to send again, and how long to keep trying.

namespace hashery::internal {

using Timeout = std::optional<std::chrono::milliseconds>;

// Longer spans overflow a clock's nanoseconds.
inline constexpr std::chrono::milliseconds kLongestWait = std::chrono::years(100);

// The moment at which a timeout that starts now runs out.
class Deadline {
 public:
  explicit Deadline(Timeout timeout);
  Timeout left() const;
  bool is_over() const { return left() == std::chrono::milliseconds(0); }

 private:
  std::optional<std::chrono::steady_clock::time_point> end_;
};

// Whether the call may have run although it failed.
inline bool IsUnanswered(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// Whether an error that Explain has worded is that of a write which may have been applied.
bool IsOutcomeUnknown(const absl::Status& status);
absl::Status WithUnknownOutcome(const absl::Status& status);
// Adds to the end of the message.
absl::Status WithAdvice(const absl::Status& failure, absl::string_view advice);

enum class Effect : uint8_t {
  kRepeatable,  // A read, or a call that changes nothing more the second time.
  kWrite,
};

// Decides when a call is sent again, and words the error that ends it. Thread-safe.
class Retrier {
 public:
  // Sends the call once, and waits at most this long.
  using Attempt = absl::FunctionRef<absl::Status(Timeout)>;
  // Returns when there is a connection to send on, or after this long.
  using AwaitConnection = std::function<void(std::chrono::milliseconds)>;

  Retrier(std::string address, const ConnectOptions& options, AwaitConnection await_connection)
      : address_(std::move(address)),
        options_(options),
        await_connection_(std::move(await_connection)) {}

  // Repeats the attempt while it gives kUnavailable, within the retry time and the timeout.
  absl::Status Repeat(Attempt attempt) const;
  // Repeat, and then Explain.
  absl::Status Run(Effect effect, Attempt attempt) const;
  // For a write that is not safe to repeat: runs `probe` until the server answers, and then makes
  // one attempt.
  absl::Status RunOnce(Attempt probe, Attempt attempt) const;
  // The error for the caller, from that of a last attempt.
  absl::Status Explain(Effect effect, const absl::Status& status, bool is_repeat = false) const;

  Timeout timeout() const { return options_.timeout; }

 private:
  const std::string address_;
  const ConnectOptions options_;
  const AwaitConnection await_connection_;
};

// Hands out request ids. To the server, each write or ordered run in flight comes from a client of
// its own, so one thread's writes never push a slow write of another out of the server's window.
// Thread-safe.
class RequestIds {
 public:
  // The next id of an idle client, or the first of a new one.
  RequestId Take();
  // Frees an id's client, once its writes will not be sent again. `id` is the last that they used.
  void Release(const RequestId& id);
  // Up to `limit` values of RequestId::client.
  std::vector<uint64_t> IdleClients(size_t limit) const;

 private:
  struct Clients {
    Mutex mutex;
    std::vector<RequestId> idle ABSL_GUARDED_BY(mutex);  // Each client's last id.
  };

  // A forked child that used its parent's clients would have its writes taken for repeats.
  const PerProcess<Clients> clients_;
};

}  // namespace hashery::internal
