#include "server/access/local_token_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/escaping.h"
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

// Those that this user's killed servers left. A starting server writes only once it has the lock.
void RemoveDeadTokens() {
  for (const std::filesystem::path& folder : LocalTokenFolders(kLocalTokenFolderStem)) {
    if (!IsOwnFolder(folder.c_str())) continue;
    const std::string path = absl::StrCat(folder.native(), "/", kLocalTokenFileName);
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (lseek(file.number(), 0, SEEK_END) <= 0 || IsLockedByServer(file.number())) continue;
    unlink(path.c_str());
    rmdir(folder.c_str());
  }
}

}  // namespace

std::string NewLocalToken() {
  static_assert(kLocalTokenLength == 4 * kSecretBytes);
  return absl::BytesToHexString(NewSecret() + NewSecret());
}

LocalTokenFiles::LocalTokenFiles(std::string token, std::optional<gid_t> group)
    : token_(std::move(token)), group_(group) {
  RemoveDeadTokens();
}

LocalTokenFiles::~LocalTokenFiles() {
  for (; !paths_.empty(); paths_.pop_back()) std::ignore = std::remove(paths_.back().c_str());
  // A forked child's copy of a descriptor would keep its lock.
  for (const FileDescriptor& held : locks_) flock(held.number(), LOCK_UN);
}

absl::StatusOr<std::string> LocalTokenFiles::Add(const ListenAddress& address) {
  std::string path = absl::StrCat(address.socket_path(), kSocketTokenSuffix);
  if (address.is_socket()) {
    unlink(path.c_str());
  } else {
    HASHERY_ASSIGN_OR_RETURN(const std::string folder, AddFolder(address));
    path = absl::StrCat(folder, "/", kLocalTokenFileName);
  }
  FileDescriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  const std::string line = token_ + "\n";
  if (!Keep(path, std::move(file), kFileForGroup) ||
      write(locks_.back().number(), line.data(), line.size()) != std::ssize(line)) {
    return CannotWriteToken(path);
  }
  return path;
}

absl::StatusOr<std::string> LocalTokenFiles::AddFolder(const ListenAddress& address) {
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
  return folder;
}

bool LocalTokenFiles::Keep(const std::string& path, FileDescriptor made, mode_t mode_for_group) {
  if (!made.is_open()) return false;
  paths_.push_back(path);
  const int number = locks_.emplace_back(std::move(made)).number();
  if (flock(number, LOCK_EX) != 0) return false;
  return !group_ || (fchown(number, static_cast<uid_t>(-1), *group_) == 0 &&
                     fchmod(number, mode_for_group) == 0);
}

}  // namespace hashery
