#include "engine/storage/data_directory.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/core/hash.h"
#include "engine/core/internal/names.h"
#include "engine/storage/history.h"

namespace hashery {
namespace {

constexpr absl::string_view kFormatPrefix = "hashery data directory, format ";
constexpr absl::string_view kIdPrefix = "id ";
constexpr absl::string_view kSerialPrefix = "serial ";
constexpr absl::string_view kNewEnding = "new";
constexpr absl::string_view kDeletedEnding = "deleted";
// RFC 4648's, in lower case. It is safe where names ignore case, and 128 bytes still fit a name.
constexpr absl::string_view kBase32 = "abcdefghijklmnopqrstuvwxyz234567";

// Calls emit with each `to_bits` of the values' `from_bits`, the last filled up if `pad` is set.
template <typename Value, typename Emit>
void Regroup(absl::string_view text, int from_bits, int to_bits, bool pad, Value value, Emit emit) {
  uint32_t bits = 0;
  int count = 0;
  const uint32_t mask = (1U << to_bits) - 1;
  for (const char c : text) {
    bits = bits << from_bits | (value(c) & ((1U << from_bits) - 1));
    for (count += from_bits; count >= to_bits;) emit(bits >> (count -= to_bits) & mask);
  }
  if (pad && count > 0) emit(bits << (to_bits - count) & mask);
}

std::string EncodeName(const std::string& name) {
  std::string text;
  Regroup(
      name, 8, 5, true, [](char c) { return static_cast<uint32_t>(c); },
      [&](uint32_t digit) { text += kBase32[digit]; });
  return text;
}

std::optional<std::string> DecodeName(const std::string& text) {
  std::string name;
  Regroup(
      text, 5, 8, false, [](char c) { return static_cast<uint32_t>(kBase32.find(c)); },
      [&](uint32_t byte) { name += static_cast<char>(byte); });
  if (EncodeName(name) != text || !ValidateName("name", name).ok()) return std::nullopt;
  return name;
}

absl::Status MakeDurably(FileSystem& file_system, const std::filesystem::path& path) {
  if (!absl::IsNotFound(file_system.List(path).status())) return absl::OkStatus();
  const std::filesystem::path parent = path.has_parent_path() ? path.parent_path() : ".";
  if (parent != path) HASHERY_RETURN_IF_ERROR(MakeDurably(file_system, parent));
  HASHERY_RETURN_IF_ERROR(file_system.MakeDirectory(path));
  return file_system.SyncDirectory(parent);
}

// An earlier start may have made them, and ended before it could flush them. One that cannot be
// read is not of our making.
absl::Status SyncAncestors(FileSystem& file_system, const std::string& path) {
  std::error_code ignored;
  for (auto folder = std::filesystem::absolute(path, ignored); folder.has_relative_path();) {
    folder = folder.parent_path();
    if (file_system.List(folder).ok()) HASHERY_RETURN_IF_ERROR(file_system.SyncDirectory(folder));
  }
  return absl::OkStatus();
}

// What the file FORMAT says. A number is 0 if its line is missing or malformed.
struct FormatLines {
  uint64_t version = 0;
  uint64_t id = 0;
  uint64_t serial = 0;
};

absl::StatusOr<FormatLines> ReadFormat(File& file) {
  constexpr int64_t kLongestText = 256;
  HASHERY_ASSIGN_OR_RETURN(const int64_t size, file.Size());
  std::string text(std::min(size, kLongestText), '\0');
  HASHERY_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(text))));
  const auto number_after = [](absl::string_view prefix, absl::string_view line) -> uint64_t {
    uint64_t number = 0;
    return absl::ConsumePrefix(&line, prefix) && absl::SimpleAtoi(line, &number) ? number : 0;
  };
  std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  lines.resize(3);
  return FormatLines{number_after(kFormatPrefix, lines[0]), number_after(kIdPrefix, lines[1]),
                     number_after(kSerialPrefix, lines[2])};
}

// Serials start from the clock, so that a start on an older copy of the directory uses none again.
uint64_t SerialFromTheClock() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max<int64_t>(std::chrono::duration_cast<std::chrono::microseconds>(now).count(), 0);
}

void RaiseSerial(std::atomic<uint64_t>& serial, uint64_t least) {
  for (uint64_t now = serial; now < least && !serial.compare_exchange_weak(now, least);) {
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<DataDirectory>> DataDirectory::Open(const std::string& path,
                                                                   FileSystem& file_system) {
  std::unique_ptr<DataDirectory> directory(new DataDirectory(file_system, path));
  HASHERY_RETURN_IF_ERROR(MakeDurably(file_system, path));
  HASHERY_RETURN_IF_ERROR(directory->Lock(/*writable=*/true));
  // A process that was killed may have left any of these changed in memory only.
  HASHERY_RETURN_IF_ERROR(file_system.MakeDirectory(directory->sessions_path_));
  HASHERY_RETURN_IF_ERROR(file_system.SyncDirectory(path));
  HASHERY_RETURN_IF_ERROR(file_system.SyncDirectory(directory->sessions_path_));
  HASHERY_RETURN_IF_ERROR(directory->ListSessions());
  directory->start_serial_ = std::max<uint64_t>(directory->last_serial_, SerialFromTheClock());
  directory->found_serial_ = directory->last_serial_.exchange(directory->start_serial_);
  // If it fails, the next change tries again. The sessions can serve meanwhile.
  directory->Settle().IgnoreError();
  return directory;
}

absl::StatusOr<std::unique_ptr<DataDirectory>> DataDirectory::OpenToRead(const std::string& path,
                                                                         FileSystem& file_system) {
  std::unique_ptr<DataDirectory> directory(new DataDirectory(file_system, path));
  HASHERY_RETURN_IF_ERROR(directory->Lock(/*writable=*/false));
  HASHERY_RETURN_IF_ERROR(directory->ListSessions());
  return directory;
}

// The format file comes before the sessions' folder, so without that it may be torn or missing.
absl::Status DataDirectory::Lock(bool writable) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> entries, file_system_.List(path_));
  const bool is_new = writable && std::ranges::count(entries, "sessions") == 0;
  if (!is_new && std::ranges::count(entries, "FORMAT") == 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        QuotedPath(path_), " is not a Hashery data directory: it has no file named FORMAT"));
  }
  HASHERY_ASSIGN_OR_RETURN(
      lock_,
      file_system_.Open(path_ + "/FORMAT", writable ? OpenMode::kUpdateOrCreate : OpenMode::kRead));
  HASHERY_ASSIGN_OR_RETURN(const bool locked, lock_->TryToLock(writable));
  if (!locked) {
    return absl::FailedPreconditionError(absl::StrCat("the data directory ", QuotedPath(path_),
                                                      " is in use by another Hashery process"));
  }
  HASHERY_ASSIGN_OR_RETURN(const FormatLines format, ReadFormat(*lock_));
  if (format.version > kFormatVersion) return NewerFormat(path_, format.version);
  if (!is_new && format.version == 0) {
    return Damaged(lock_->path(), 0, absl::StrCat("expected the line \"", kFormatPrefix, "N\""));
  }
  id_ = format.id != 0 ? format.id : RandomId();
  last_serial_ = deleted_serial_ = format.serial;
  if (writable) {
    // A full disk must not keep a server from starting if the text is there already.
    const absl::Status written = WriteFormat();
    if (is_new || format.version < kFormatVersion || format.id == 0)
      HASHERY_RETURN_IF_ERROR(written);
  }
  if (!is_new) return absl::OkStatus();
  HASHERY_RETURN_IF_ERROR(SyncAncestors(file_system_, path_));
  return file_system_.SyncDirectory(path_);
}

// This is the whole migration from format 1, whose files are also files of format 2. The text fits
// in one sector. Every start writes it, since the last one may have ended before its flush.
absl::Status DataDirectory::WriteFormat() {
  std::string text = absl::StrCat(kFormatPrefix, kFormatVersion, "\n", kIdPrefix, id_, "\n");
  if (deleted_serial_ != 0) absl::StrAppend(&text, kSerialPrefix, deleted_serial_, "\n");
  HASHERY_RETURN_IF_ERROR(lock_->Write(0, BytesIn(text)));
  return lock_->Sync();
}

absl::StatusOr<DiskState> DataDirectory::Examine() const {
  absl::StatusOr<DiskState> disk = file_system_.Examine(sessions_path_);
  if (!lock_->IsUnlinked() && !absl::IsNotFound(disk.status())) return disk.value_or(DiskState());
  return absl::DataLossError(
      absl::StrCat("the data directory ", QuotedPath(path_), " has been removed or moved"));
}

// Entries with names of any other form are someone else's, and are left alone.
absl::Status DataDirectory::ListSessions() {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> entries,
                           file_system_.List(sessions_path_));
  std::multimap<std::pair<uint64_t, uint64_t>, std::pair<std::string, Folder>> named;
  for (const std::string& entry : entries) {
    std::vector<std::string> parts = absl::StrSplit(entry, absl::MaxSplits('.', 3));
    const bool has_id = parts.size() >= 3;
    const bool has_copies = parts.size() == 4;
    parts.resize(4);
    const auto folder = [&](uint64_t id, uint64_t serial) {
      return std::make_shared<SessionFiles>(file_system_, sessions_path_ + "/" + entry, id, serial);
    };
    uint64_t serial = 0;
    if ((parts[1] == kNewEnding || parts[1] == kDeletedEnding) && !has_id &&
        absl::SimpleAtoi(parts[0], &serial)) {
      garbage_.push_back(folder(0, 0));
    } else if (const auto name = DecodeName(parts[0]);
               name && absl::SimpleAtoi(parts[1], &serial)) {
      // A folder of format 1 has no id in its name until its first rename.
      uint64_t id = Mix(id_ + serial);
      if (has_id && !absl::SimpleAtoi(parts[2], &id)) continue;
      const Folder found = folder(id, serial);
      if (has_copies && !absl::SimpleAtoi(parts[3], &found->copies_)) continue;
      named.insert({{serial, found->copies_}, {*name, found}});
    }
    last_serial_ = std::max<uint64_t>(last_serial_, serial);
  }
  for (const auto& [rank, session] : named) {
    if (const Folder replaced = std::exchange(sessions_[session.first], session.second)) {
      owed_moves_.emplace_back(replaced, FreshPath(kDeletedEnding));
      garbage_.push_back(replaced);
    }
  }
  return absl::OkStatus();
}

std::string DataDirectory::FreshPath(absl::string_view ending) {
  return absl::StrCat(sessions_path_, "/", ++last_serial_, ".", ending);
}

absl::StatusOr<DataDirectory::Folder> DataDirectory::NewFolder(uint64_t session_id) {
  HASHERY_RETURN_IF_ERROR(Examine().status());
  const std::string path = FreshPath(kNewEnding);
  HASHERY_RETURN_IF_ERROR(file_system_.MakeDirectory(path));
  return std::make_shared<SessionFiles>(file_system_, path, session_id);
}

void DataDirectory::Discard(const Folder& folder) { folder->Remove(); }

absl::Status DataDirectory::Name(const Folder& folder, const std::string& name,
                                 const std::string& old_name, std::optional<uint64_t> serial) {
  const auto before = sessions_.find(old_name);
  const bool is_session = before != sessions_.end() && before->second == folder;
  if (serial) {
    RaiseSerial(last_serial_, *serial);
    RaiseSerial(found_serial_, *serial);
  } else {
    serial = ++last_serial_;
  }
  const auto other = sessions_.find(name);
  const bool is_tied = other != sessions_.end() && other->second->serial() == *serial;
  const uint64_t copies = is_tied ? other->second->copies_ + 1 : 0;
  std::string path =
      absl::StrCat(sessions_path_, "/", EncodeName(name), ".", *serial, ".", folder->id());
  if (is_tied) absl::StrAppend(&path, ".", copies);
  if (absl::Status moved = MoveDurably(folder, path); !moved.ok()) {
    if (!is_session) garbage_.push_back(folder);
    Settle().IgnoreError();
    return moved;
  }
  folder->serial_ = *serial;
  folder->copies_ = copies;
  if (is_session) sessions_.erase(before);
  if (const Folder replaced = std::exchange(sessions_[name], folder)) {
    owed_moves_.emplace_back(replaced, FreshPath(kDeletedEnding));
    garbage_.push_back(replaced);
    Settle().IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status DataDirectory::Delete(const std::string& name) {
  // A delete must work on a full disk too. Without this, a caller may take it for a loss.
  deleted_serial_ = last_serial_;
  WriteFormat().IgnoreError();
  const absl::Status moved = MoveDurably(sessions_.at(name), FreshPath(kDeletedEnding));
  if (moved.ok()) garbage_.push_back(sessions_.extract(name).mapped());
  Settle().IgnoreError();
  return moved;
}

void DataDirectory::TakeOverSerials(uint64_t known) {
  for (const auto& [name, folder] : sessions_) known = std::max(known, folder->serial());
  found_serial_ = known;
  RaiseSerial(last_serial_, std::max(known, SerialFromTheClock()));
  start_serial_ = last_serial_.load();
}

absl::StatusOr<std::unique_ptr<File>> DataDirectory::OpenFile(const std::string& name) const {
  return file_system_.Open(PathOf(name), OpenMode::kRead);
}

absl::Status DataDirectory::WriteFile(const std::string& name,
                                      absl::FunctionRef<absl::Status(const Output&)> fill) const {
  const std::string path = PathOf(name);
  const std::string folder = std::filesystem::path(path).parent_path();
  const std::string draft_path = path + ".draft";
  HASHERY_RETURN_IF_ERROR(MakeDurably(file_system_, folder));
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<File> draft,
                           file_system_.Open(draft_path, OpenMode::kCreateEmpty));
  int64_t length = 0;
  absl::Status status = fill([&](Bytes piece) {
    return draft->Write(std::exchange(length, length + std::ssize(piece)), piece);
  });
  if (status.ok()) status = draft->Sync();
  if (status.ok()) status = file_system_.Rename(draft_path, path);
  if (status.ok()) return file_system_.SyncDirectory(folder);
  file_system_.Remove(draft_path).IgnoreError();
  return status;
}

absl::Status DataDirectory::MoveDurably(const Folder& folder, const std::string& path) {
  HASHERY_RETURN_IF_ERROR(Settle());
  const std::string before = folder->path();
  HASHERY_RETURN_IF_ERROR(folder->MoveTo(path));
  absl::Status synced = file_system_.SyncDirectory(sessions_path_);
  if (!synced.ok()) owed_moves_.emplace_back(folder, before);
  return synced;
}

absl::Status DataDirectory::Settle() {
  for (const auto& [folder, path] : owed_moves_) {
    if (folder->path() != path) HASHERY_RETURN_IF_ERROR(folder->MoveTo(path));
  }
  if (!owed_moves_.empty()) HASHERY_RETURN_IF_ERROR(file_system_.SyncDirectory(sessions_path_));
  owed_moves_.clear();
  for (const Folder& folder : std::exchange(garbage_, {})) folder->Remove();
  return absl::OkStatus();
}

}  // namespace hashery
