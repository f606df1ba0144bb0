#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "client/cli/commands/tokens.h"
#include "client/cli/flags/completion.h"
#include "client/cpp/client.h"
#include "client/formats/records.h"
#include "engine/storage/check.h"

namespace hashery::cli {

struct ServerState {
  std::string address;
  TransportKind transport = TransportKind::kGrpc;
  ServerInfo info;
};

struct ShardState {
  std::string address;
  SessionInfo session;
};

// What an insert, a find or an erase did.
struct KeyCounts {
  std::string name;
  int64_t keys = 0;                // In the file.
  int64_t hits = 0;                // Of those, the ones inserted, found or erased.
  int64_t size = 0;                // Of the table, after an insert or an erase.
  std::optional<int64_t> skipped;  // Under --on-missing skip, the ones that were absent.
};

struct ImportResult {
  KeyCounts counts;
  bool created = false;
  bool rows_kept = false;
};

struct PointFile {
  std::string path;
  int64_t points = 0;
  int64_t fields = 0;
  int64_t withheld = 0;  // These are sent with NaN for a position.
};

inline int64_t WithheldIn(const std::vector<PointFile>& files) {
  int64_t withheld = 0;
  for (const PointFile& file : files) withheld += file.withheld;
  return withheld;
}

// What an insert into a grid did.
struct PointCounts {
  std::string name;
  std::vector<PointFile> files;
  InsertedPoints inserted;
  int64_t size = 0;  // Of the grid, afterwards.
};

// What another command on a grid did.
struct VoxelCounts {
  std::string name;
  int64_t queries = 0;  // The points or cells looked up.
  int64_t voxels = 0;   // Found, erased or exported.
  int64_t size = 0;     // Of the grid, after an erase.
};

// A path is empty if no such file was written.
struct WrittenFiles {
  std::string output;
  std::string png;
};

// Shows each command's result. A command makes one call.
class Printer {
 public:
  virtual ~Printer() = default;

  virtual void Script(Shell shell) = 0;
  virtual void Token(const std::string& token, const Grant& grant) = 0;
  virtual void LocalToken(const std::string& token) = 0;
  // For one server, `shards` is empty here and in Describe.
  virtual void Info(const ServerState& total, const std::vector<ServerState>& shards) = 0;
  virtual void List(const std::vector<SessionInfo>& sessions) = 0;
  virtual void Describe(const SessionInfo& session, const std::vector<ShardState>& shards) = 0;
  virtual void Created(const SessionInfo& session) = 0;
  virtual void Cleared(const std::string& name) = 0;
  virtual void Removed(const std::string& name) = 0;
  virtual void Renamed(const std::string& name, const std::string& new_name) = 0;
  virtual void Stats(const std::string& name, const TableStats& stats, bool with_probe_lengths) = 0;
  virtual void Exported(const std::string& name, int64_t keys, const std::string& output) = 0;
  virtual void Imported(const ImportResult& result) = 0;
  virtual void Inserted(const KeyCounts& counts) = 0;
  virtual void Erased(const KeyCounts& counts) = 0;
  virtual void Found(const KeyCounts& counts, const formats::Records& asked, const FindReply& reply,
                     bool hex) = 0;
  virtual void FoundAndWrote(const KeyCounts& counts, const std::string& output) = 0;

  virtual void Snapshotted(const SessionInfo& session) = 0;
  virtual void BackedUp(const std::string& name, int64_t bytes, const std::string& output) = 0;
  virtual void Restored(const SessionInfo& session) = 0;
  virtual void Checked(const std::string& path, const std::vector<SessionReport>& reports) = 0;

  virtual void InsertedIntoGrid(const PointCounts& counts) = 0;
  virtual void FoundVoxels(const VoxelCounts& counts, const ReplyColumns& fields) = 0;
  virtual void FoundVoxelsAndWrote(const VoxelCounts& counts, const std::string& output) = 0;
  virtual void ErasedVoxels(const VoxelCounts& counts) = 0;
  virtual void ExportedVoxels(const VoxelCounts& counts, const WrittenFiles& written) = 0;
  virtual void Voxelized(const std::vector<PointFile>& files, const VoxelizeReply& reply,
                         const WrittenFiles& written) = 0;
};

std::unique_ptr<Printer> NewTextPrinter(std::ostream& out);
std::unique_ptr<Printer> NewJsonPrinter(std::ostream& out);

}  // namespace hashery::cli
