#include "engine/storage/session_files.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

absl::string_view ExtensionOf(FileKind kind) {
  return kind == FileKind::kLog ? ".log" : ".snapshot";
}

std::string DraftName(FileKind kind) { return absl::StrCat("draft", ExtensionOf(kind)); }

}  // namespace

std::string SessionFiles::NameOf(FileKind kind, uint64_t generation) {
  return absl::StrCat(generation, ExtensionOf(kind));
}

std::string SessionFiles::path() const {
  const MutexLock lock(mutex_);
  return path_;
}

absl::StatusOr<std::vector<uint64_t>> SessionFiles::Generations(FileKind kind) const {
  const MutexLock lock(mutex_);
  HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system_.List(path_));
  std::vector<uint64_t> generations;
  for (const std::string& name : names) {
    uint64_t generation = 0;
    if (absl::SimpleAtoi(name.substr(0, name.find('.')), &generation) &&
        name == NameOf(kind, generation)) {
      generations.push_back(generation);
    }
  }
  std::ranges::sort(generations);
  return generations;
}

absl::StatusOr<std::unique_ptr<File>> SessionFiles::Open(FileKind kind, uint64_t generation,
                                                         OpenMode mode) const {
  const MutexLock lock(mutex_);
  return OpenNamed(NameOf(kind, generation), mode);
}

absl::StatusOr<std::unique_ptr<File>> SessionFiles::OpenNamed(const std::string& name,
                                                              OpenMode mode) const {
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file, file_system_.Open(path_ + "/" + name, mode));
  file->TrackPath([self = shared_from_this(), name] { return self->path() + "/" + name; });
  return file;
}

int64_t SessionFiles::DiskBytes() const {
  int64_t bytes = 0;
  for (const FileKind kind : {FileKind::kSnapshot, FileKind::kLog}) {
    for (const uint64_t generation : Generations(kind).value_or(std::vector<uint64_t>())) {
      if (const auto file = Open(kind, generation); file.ok()) bytes += (*file)->Size().value_or(0);
    }
  }
  return bytes;
}

absl::StatusOr<std::unique_ptr<File>> SessionFiles::OpenDraft(FileKind kind, OpenMode mode) const {
  const MutexLock lock(mutex_);
  const std::string path = path_ + "/" + DraftName(kind);
  // An earlier draft may still be open for a backup, and must not be emptied under it.
  if (mode == OpenMode::kCreateEmpty) {
    if (const absl::Status removed = file_system_.Remove(path); !absl::IsNotFound(removed)) {
      HASHERY_RETURN_IF_ERROR(removed);
    }
  }
  return OpenNamed(DraftName(kind), mode);
}

absl::StatusOr<AppendableFile> SessionFiles::BeginDraft(const FileHeader& header) const {
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                           OpenDraft(header.kind, OpenMode::kCreateEmpty));
  HASHERY_RETURN_IF_ERROR(file->Write(0, BytesIn(header.Encode())));
  return AppendableFile{std::move(file), header};
}

absl::Status SessionFiles::PublishDraft(FileKind kind, uint64_t generation) const {
  const MutexLock lock(mutex_);
  HASHERY_RETURN_IF_ERROR(
      file_system_.Rename(path_ + "/" + DraftName(kind), path_ + "/" + NameOf(kind, generation)));
  return file_system_.SyncDirectory(path_);
}

void SessionFiles::RemoveDraft(FileKind kind) const {
  const MutexLock lock(mutex_);
  file_system_.Remove(path_ + "/" + DraftName(kind)).IgnoreError();
}

absl::Status SessionFiles::Create(const FileHeader& header,
                                  const std::vector<Record>& records) const {
  HASHERY_ASSIGN_OR_RETURN(const AppendableFile draft, BeginDraft(header));
  FrameWriter frames([&](int64_t offset, Bytes piece) { return draft.file->Write(offset, piece); });
  for (const Record& record : records) HASHERY_RETURN_IF_ERROR(frames.Add(record));
  HASHERY_RETURN_IF_ERROR(frames.Flush());
  HASHERY_RETURN_IF_ERROR(draft.file->Sync());
  return PublishDraft(header.kind, header.generation);
}

absl::StatusOr<AppendableFile> SessionFiles::CreateLog(uint64_t session_id,
                                                       uint64_t generation) const {
  const FileHeader header{FileKind::kLog, session_id, generation, FileHeader::kBytes};
  HASHERY_RETURN_IF_ERROR(Create(header, {}));
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<File> file,
                           Open(FileKind::kLog, generation, OpenMode::kUpdate));
  return AppendableFile{std::move(file), header};
}

void SessionFiles::KeepOnly(uint64_t first, uint64_t last) const {
  for (const FileKind kind : {FileKind::kSnapshot, FileKind::kLog}) {
    for (const uint64_t generation : Generations(kind).value_or(std::vector<uint64_t>())) {
      if (generation >= first && generation <= last) continue;
      const MutexLock lock(mutex_);
      file_system_.Remove(path_ + "/" + NameOf(kind, generation)).IgnoreError();
    }
  }
}

absl::Status SessionFiles::SyncFolder() const {
  const MutexLock lock(mutex_);
  return file_system_.SyncDirectory(path_);
}

absl::Status SessionFiles::MoveTo(const std::string& path) {
  const MutexLock lock(mutex_);
  HASHERY_RETURN_IF_ERROR(file_system_.Rename(path_, path));
  path_ = path;
  return absl::OkStatus();
}

// What cannot be removed now goes at the next start.
void SessionFiles::Remove() {
  is_removed_ = true;
  const MutexLock lock(mutex_);
  for (const std::string& name : file_system_.List(path_).value_or(std::vector<std::string>())) {
    file_system_.Remove(path_ + "/" + name).IgnoreError();
  }
  file_system_.Remove(path_).IgnoreError();
}

}  // namespace hashery
