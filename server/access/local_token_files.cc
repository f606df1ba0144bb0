#include "server/access/local_token_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/escaping.h"
#include "engine/core/internal/host_process.h"
#include "engine/core/status.h"
#include "engine/storage/file_system.h"
#include "proto/local_token_terms.h"
#include "proto/same_host_terms.h"

namespace hashery {
namespace {

constexpr mode_t kFileForGroup = 0640;
constexpr mode_t kFolderForGroup = 0750;

absl::Status CannotWriteToken(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write the token for this user's clients to ", QuotedPath(path), ": ",
                   cause, "; use another --listen address, or give the server --tokens"));
}

bool IsOwnFolder(const char* path) {
  struct stat folder{};
  return lstat(path, &folder) == 0 && S_ISDIR(folder.st_mode) && folder.st_uid == geteuid();
}

}  // namespace

std::string NewLocalToken() {
  static_assert(kLocalTokenLength == 4 * kSecretBytes);
  return absl::BytesToHexString(NewSecret() + NewSecret());
}

// A starting server writes only once it has the lock.
void RemoveDeadLocalTokens() {
  for (const std::filesystem::path& folder : LocalTokenFolders(kLocalTokenFolderStem)) {
    if (!IsOwnFolder(folder.c_str())) continue;
    const std::string path = absl::StrCat(folder.native(), "/", kLocalTokenFileName);
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (lseek(file.number(), 0, SEEK_END) <= 0 || IsLockedByServer(file.number())) continue;
    unlink(path.c_str());
    rmdir(folder.c_str());
  }
}

absl::StatusOr<std::unique_ptr<LocalTokenFiles>> LocalTokenFiles::Write(
    const std::string& token, const ListenAddress& address, std::optional<gid_t> group) {
  std::unique_ptr<LocalTokenFiles> files(new LocalTokenFiles(group));
  std::string path = absl::StrCat(address.socket_path(), kSocketTokenSuffix);
  if (address.is_socket()) {
    unlink(path.c_str());
  } else {
    HASHERY_RETURN_IF_ERROR(files->AddFolder(address));
    path = absl::StrCat(files->kept_.back().path, "/", kLocalTokenFileName);
  }
  HASHERY_RETURN_IF_ERROR(files->AddFile(path, token));
  return files;
}

LocalTokenFiles::~LocalTokenFiles() {
  for (; !kept_.empty(); kept_.pop_back()) {
    const Kept& last = kept_.back();
    if (last.is_in_place()) std::ignore = std::remove(last.path.c_str());
    // A forked child's copy of a descriptor would keep its lock.
    flock(last.locked.number(), LOCK_UN);
    ForgetDescriptor(last.locked.number());
  }
}

bool LocalTokenFiles::Kept::is_in_place() const {
  struct stat named{};
  struct stat held{};
  return lstat(path.c_str(), &named) == 0 && fstat(locked.number(), &held) == 0 &&
         named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

absl::Status LocalTokenFiles::AddFolder(const ListenAddress& address) {
  const auto [of_service, of_anyone] = kLocalTokenParents;
  const bool is_service = IsOwnFolder(of_service) && access(of_service, W_OK) == 0;
  std::string folder =
      absl::StrCat(is_service ? of_service : of_anyone, "/", LocalTokenFolderPrefix(address.port()),
                   address.WithNumericHost().bare_host(), "-XXXXXX");
  // systemd-tmpfiles leaves a locked folder alone, however old it is.
  if (mkdtemp(folder.data()) == nullptr ||
      !Keep(folder, FileDescriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
            kFolderForGroup)) {
    return CannotWriteToken(folder);
  }
  return absl::OkStatus();
}

absl::Status LocalTokenFiles::AddFile(const std::string& path, const std::string& token) {
  const std::string line = token + "\n";
  FileDescriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!Keep(path, std::move(file), kFileForGroup) ||
      write(kept_.back().locked.number(), line.data(), line.size()) != std::ssize(line)) {
    return CannotWriteToken(path);
  }
  return absl::OkStatus();
}

bool LocalTokenFiles::Keep(const std::string& path, FileDescriptor made, mode_t mode_for_group) {
  if (!made.is_open()) return false;
  const int number = made.number();
  KeepFromChildren(number);
  kept_.push_back({path, std::move(made)});
  if (flock(number, LOCK_EX) != 0) return false;
  return !group_ || (fchown(number, static_cast<uid_t>(-1), *group_) == 0 &&
                     fchmod(number, mode_for_group) == 0);
}

}  // namespace hashery
