#include "engine/storage/check.h"

#include "engine/core/status.h"
#include "engine/storage/data_directory.h"
#include "engine/storage/replay.h"

namespace hashery {
namespace {

SessionReport Check(SessionReport report, const std::function<absl::Status(Replay&)>& read) {
  RowSink nowhere;
  Replay replay(nowhere);
  report.status = read(replay);
  if (replay.spec()) report.kind = replay.spec()->kind();
  if (report.status.ok()) {
    report.size = replay.layout().size;
    report.torn_bytes = replay.torn_bytes();
  }
  return report;
}

}  // namespace

absl::StatusOr<std::vector<SessionReport>> CheckDataDirectory(const std::string& path,
                                                              FileSystem& files) {
  HASHERY_ASSIGN_OR_RETURN(const auto directory, DataDirectory::OpenToRead(path, files));
  std::vector<SessionReport> reports;
  for (const auto& session : directory->sessions()) {
    const SessionFiles& folder = *session.second;
    reports.push_back(
        Check({.name = session.first, .path = folder.path(), .disk_bytes = folder.DiskBytes()},
              [&](Replay& replay) { return replay.ReadSession(folder); }));
  }
  return reports;
}

SessionReport CheckBackup(const std::string& path, FileSystem& files) {
  absl::StatusOr<std::unique_ptr<File>> file = files.Open(path, OpenMode::kRead);
  if (!file.ok()) return {.path = path, .status = file.status()};
  return Check({.path = path, .disk_bytes = (*file)->Size().value_or(0)},
               [&](Replay& replay) { return replay.ReadSnapshot(*std::move(file)); });
}

}  // namespace hashery
