#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "engine/core/durability.h"
#include "engine/storage/frames.h"

namespace hashery {

// What a write was told, in the encoding of its own kind.
using KeptResult = std::shared_ptr<const std::string>;

struct WindowLimits {
  int64_t result_bytes = int64_t{64} << 20;
  int64_t clients = 65536;
};

// The results of a session's latest writes, by request id. Each client also has a floor, which
// rises past every result that is dropped, so that a late repeat is refused and never applied
// again.
class RequestWindow {
 public:
  explicit RequestWindow(const WindowLimits& limits = {}) : limits_(limits) {}
  RequestWindow(RequestWindow&&) = default;
  RequestWindow& operator=(RequestWindow&&) = default;

  // Null for an id that is new or not set. Fails for one below its client's floor, or that is
  // `in_order` and has been passed.
  absl::StatusOr<KeptResult> Find(const RequestId& id) const;

  // The newest result stays whatever its size. See effect::Remember for a sequence of 0.
  void Add(const RequestId& id, KeptResult result);

  // Adds the effects that rebuild this window.
  void AddEffectsTo(Record& change) const;

  // At least what those effects take.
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
  void Drop(uint64_t client, uint64_t first, uint64_t last);

  WindowLimits limits_;
  std::map<Key, Entry> results_;
  std::list<Key> oldest_results_;
  int64_t result_bytes_ = 0;
  std::map<uint64_t, Client> clients_;
  std::list<uint64_t> oldest_clients_;
};

}  // namespace hashery
