#pragma once

#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

// Where a server with no other guard leaves its local token, and how clients tell that it is good.
//
// The server makes a new token at each start. Once it has bound an address, it writes the token to
// a file that only its user can read, and locks that file until just before it lets the address go:
//
//   unix:PATH    PATH.token
//   IP:PORT      FOLDER/hashery-token-NETWORK-PORT-IP-RANDOM/token
//
// The lock is the listener's proof. While it is held, nobody else can be listening at that address,
// and afterwards the token opens nothing. So a client looks at the lock before each call, and opens
// new connections for each new token. The random part keeps others from taking the name first.

namespace hashery {

inline constexpr size_t kLocalTokenLength = 64;  // Hexadecimal digits.
inline constexpr absl::string_view kLocalTokenFolderStem = "hashery-token-";
inline constexpr absl::string_view kLocalTokenFileName = "token";
inline constexpr absl::string_view kSocketTokenSuffix = ".token";
// The first is for a service, whose /tmp is its own. No variable moves them, so a client finds the
// token in any environment.
inline constexpr std::array<const char*, 2> kLocalTokenParents = {"/run/hashery", "/tmp"};

// Servers in different network namespaces can have the same address. Empty if it is unknown.
inline std::string NetworkNamespace() {
  struct stat space{};
  return stat("/proc/self/ns/net", &space) == 0 ? absl::StrCat(space.st_ino) : "";
}

inline std::string LocalTokenFolderPrefix(int port) {
  return absl::StrCat(kLocalTokenFolderStem, NetworkNamespace(), "-", port, "-");
}

inline std::vector<std::filesystem::path> LocalTokenFolders(absl::string_view prefix) {
  std::vector<std::filesystem::path> folders;
  for (const char* parent : kLocalTokenParents) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(parent, error), end; entry != end;
         entry.increment(error)) {
      if (entry->path().filename().native().rfind(prefix.data(), 0, prefix.size()) == 0) {
        folders.push_back(entry->path());
      }
    }
  }
  return folders;
}

inline bool IsLockedByServer(int token_file) {
  return flock(token_file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace hashery
