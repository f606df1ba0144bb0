#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/core/durability.h"
#include "engine/core/internal/mutex.h"
#include "engine/storage/change.h"

namespace hashery {

// What a write was told, in the encoding of its own kind.
using KeptResult = std::shared_ptr<const std::string>;

struct WindowLimits {
  int64_t result_bytes = int64_t{64} << 20;
  int64_t clients = 65536;
};

class RequestWindow;

// One limit on the memory of all the windows of a server. Past it, the window that holds the most
// gives up its oldest entry, so that a busy session cannot push out the results of a quiet one.
class WindowBudget {
 public:
  explicit WindowBudget(int64_t limit) : limit_(limit) {}

  int64_t used() const;

 private:
  friend class RequestWindow;

  const int64_t limit_;
  mutable Mutex mutex_;
  int64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  std::set<std::pair<int64_t, RequestWindow*>> by_size_ ABSL_GUARDED_BY(mutex_);
};

// The results of a session's latest writes, by request id. Each client also has a floor, which
// rises past every result that is dropped, so that a late repeat is refused and never applied
// again. Any thread may call.
class RequestWindow {
 public:
  RequestWindow(WindowBudget& budget, const WindowLimits& limits)
      : budget_(budget), limits_(limits) {}
  RequestWindow(const RequestWindow&) = delete;
  RequestWindow& operator=(const RequestWindow&) = delete;
  ~RequestWindow();

  // Null for an id that is new or not set. Fails for one below its client's floor, or that is
  // `in_order` and has been passed.
  absl::StatusOr<KeptResult> Find(const RequestId& id) const;

  // The newest result stays whatever its size. See effect::Remember for a sequence of 0.
  void Add(const RequestId& id, KeptResult result);
  // It copies the result.
  void Add(const effect::Remember& remembered);

  // Drops the results of these clients, which are sorted. Returns the floors that it raised.
  std::vector<RequestId> Release(std::span<const uint64_t> clients);

  // Adds the effects that rebuild this window.
  void AddEffectsTo(Record& change) const;

  // An upper bound on the size of those effects.
  int64_t bytes() const;

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // Client and sequence.

  struct Entry {
    KeptResult result;
    std::list<Key>::iterator age;
  };
  struct Client {
    uint64_t floor = 0;
    std::list<uint64_t>::iterator age;
  };

  // Drops the client's results from `first` to `last`, both included.
  void Drop(uint64_t client, uint64_t first, uint64_t last)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(&WindowBudget::mutex_);
  void DropOldestResult() ABSL_EXCLUSIVE_LOCKS_REQUIRED(&WindowBudget::mutex_);
  void DropOldestClient() ABSL_EXCLUSIVE_LOCKS_REQUIRED(&WindowBudget::mutex_);
  // Drops a result or a client, but not the newest of `adding`. False if there is none to drop.
  bool GiveUpOldest(const RequestWindow& adding)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(&WindowBudget::mutex_);
  // Tells the budget what this window holds now.
  void Settle() ABSL_EXCLUSIVE_LOCKS_REQUIRED(&WindowBudget::mutex_);

  WindowBudget& budget_;
  const WindowLimits limits_;
  std::map<Key, Entry> results_ ABSL_GUARDED_BY(&WindowBudget::mutex_);
  std::list<Key> oldest_results_ ABSL_GUARDED_BY(&WindowBudget::mutex_);
  int64_t result_bytes_ ABSL_GUARDED_BY(&WindowBudget::mutex_) = 0;
  std::map<uint64_t, Client> clients_ ABSL_GUARDED_BY(&WindowBudget::mutex_);
  std::list<uint64_t> oldest_clients_ ABSL_GUARDED_BY(&WindowBudget::mutex_);
  int64_t settled_bytes_ ABSL_GUARDED_BY(&WindowBudget::mutex_) = 0;
};

}  // namespace hashery
