#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "bench/measure.h"
#include "client/cpp/client.h"

namespace hashery {
class DataDirectory;
class Runtime;
class Server;
}  // namespace hashery

namespace hashery::bench {

inline constexpr int64_t kBulkKeys = int64_t{1} << 20;

// A real server in this process, on loopback TCP, with a data directory that goes when it does.
class LocalServer {
 public:
  static absl::StatusOr<std::unique_ptr<LocalServer>> Start(const Run& run);
  LocalServer(const LocalServer&) = delete;
  LocalServer& operator=(const LocalServer&) = delete;
  ~LocalServer();

  const std::filesystem::path& folder() const { return folder_; }
  absl::StatusOr<Client> Connect() const;

  absl::Status Stop();
  // Recovers the sessions, and serves them at a new address.
  absl::Status Resume();

 private:
  LocalServer(Device& device, std::filesystem::path folder);

  Device& device_;
  const std::filesystem::path folder_;
  std::unique_ptr<DataDirectory> directory_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<Server> server_;
};

// A table whose one column, "value", repeats the key.
TableSpec KeyAndValueSpec(Durability durability);
// The keys that have the numbers from `first` on.
std::vector<uint64_t> NumberedKeys(int64_t first, int64_t count);
absl::Status InsertNumbered(const TableHandle& table, int64_t first, int64_t count);

}  // namespace hashery::bench
