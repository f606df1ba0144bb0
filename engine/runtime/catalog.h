#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/runtime/session.h"

namespace hashery {

// The sessions by name. Any thread may look; only the device's thread makes changes. A thread of
// its own prods the sessions that have a time to live, so that their keys expire without traffic
// too.
class Catalog {
 public:
  Catalog(Device& device, Batcher& batcher);
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;
  // The batcher must have stopped.
  ~Catalog();

  absl::StatusOr<std::shared_ptr<Session>> Find(const std::string& name) const;
  std::vector<SessionInfo> List() const;
  int64_t size() const;

  absl::StatusOr<SessionInfo> CreateTable(const std::string& name, const TableSpec& spec,
                                          bool exist_ok);
  absl::StatusOr<SessionInfo> Rename(const std::string& name, const std::string& new_name,
                                     bool replace);
  absl::Status Delete(const std::string& name);

 private:
  void ProdExpiringSessions();

  Device& device_;
  Batcher& batcher_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;  // Guarded by mutex_.
  bool stopping_ = false;                                     // Guarded by mutex_.
  const std::shared_ptr<Batcher::Queue> expiry_queue_ = std::make_shared<Batcher::Queue>();
  std::thread prodder_;
};

}  // namespace hashery
