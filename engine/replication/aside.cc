#include "engine/replication/aside.h"

#include <algorithm>
#include <string>
#include <vector>

#include "engine/core/internal/names.h"
#include "engine/session/keeper.h"

namespace hashery::replication {
namespace {

absl::Status CopyFile(File& file, const DataDirectory::Output& output) {
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, file.Size());
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < size; offset += std::ssize(piece)) {
    piece.resize(std::min(FrameWriter::kLargestPiece, size - offset));
    HASHERY_RETURN_IF_ERROR(file.Read(offset, piece));
    HASHERY_RETURN_IF_ERROR(output(piece));
  }
  return absl::OkStatus();
}

absl::Status CopyFiles(const SessionFiles& files, const DataDirectory& directory,
                       const std::string& folder) {
  for (const FileKind kind : {FileKind::kSnapshot, FileKind::kLog}) {
    HASHERY_ASSIGN_OR_RETURN(const std::vector<uint64_t> generations, files.Generations(kind));
    for (const uint64_t generation : generations) {
      HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<File> file, files.Open(kind, generation));
      HASHERY_RETURN_IF_ERROR(directory.WriteFile(
          absl::StrCat(folder, "/", SessionFiles::NameOf(kind, generation)),
          [&](const DataDirectory::Output& output) { return CopyFile(*file, output); }));
    }
  }
  return absl::OkStatus();
}

absl::Status WriteBackup(Runtime& runtime, Session& session, const std::string& name) {
  HASHERY_ASSIGN_OR_RETURN(Backup backup, runtime.keeper().BeginBackup(session));
  return runtime.directory().WriteFile(
      name, [&](const DataDirectory::Output& output) { return std::move(backup).WriteTo(output); });
}

}  // namespace

absl::Status KeepAside(Runtime& runtime, Session& session) {
  // Any restart empties it too.
  if (session.spec().durability == Durability::kNone) return absl::OkStatus();
  const DataDirectory& directory = runtime.directory();
  const SessionInfo info = session.Describe();
  std::string name = absl::StrCat("aside/", info.name, ".", info.id);
  if (!info.out_of_service) absl::StrAppend(&name, ".", info.version, ".backup");
  // From an earlier try to replace it.
  if (!info.out_of_service && directory.OpenFile(name).ok()) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(WithContext(info.out_of_service
                                          ? CopyFiles(*session.files(), directory, name)
                                          : WriteBackup(runtime, session, name),
                                      "cannot keep it aside"));
  runtime.options().log({LogEvent::Level::kWarning, "kept_aside",
                         absl::StrCat("the session ", Quoted(info.name),
                                      " may hold writes that the primary lacks, and is kept in ",
                                      QuotedPath(directory.PathOf(name))),
                         info.name});
  return absl::OkStatus();
}

}  // namespace hashery::replication
