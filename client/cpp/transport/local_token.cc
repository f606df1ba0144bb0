#include "client/cpp/transport/local_token.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/transport/address.h"
#include "proto/local_token_terms.h"

namespace hashery::internal {
namespace {

// Whether a connection to the host may end at that loopback address.
bool LeadsTo(const std::string& host, const std::string& ip) {
  // gRPC tries both, although not every machine's list of hosts gives both.
  if (absl::EqualsIgnoreCase(host, "localhost")) return ip == "127.0.0.1" || ip == "::1";
  addrinfo* found = nullptr;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> all(found, freeaddrinfo);
  const absl::string_view wildcard = ip == "127.0.0.1" ? "0.0.0.0" : ip == "::1" ? "::" : "";
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> number{};
    if (getnameinfo(each->ai_addr, each->ai_addrlen, number.data(), number.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0 &&
        (absl::StripPrefix(number.data(), "::ffff:") == ip || number.data() == wildcard)) {
      return true;
    }
  }
  return false;
}

// By the kernel's table of sockets.
bool ListensAt(uid_t user, const std::string& ip, int port) {
  constexpr size_t kAddress = 1, kState = 3, kUser = 7;
  constexpr absl::string_view kListening = "0A";
  const bool is_ipv4 = ip.find(':') == std::string::npos;
  std::vector<uint32_t> words(is_ipv4 ? 1 : 4);
  if (inet_pton(is_ipv4 ? AF_INET : AF_INET6, ip.c_str(), words.data()) != 1) return false;
  std::string place;
  for (const uint32_t word : words) absl::StrAppend(&place, absl::Hex(word, absl::kZeroPad8));
  absl::StrAppend(&place, ":", absl::Hex(port, absl::kZeroPad4));
  absl::AsciiStrToUpper(&place);
  std::ifstream table(is_ipv4 ? "/proc/net/tcp" : "/proc/net/tcp6");
  for (std::string line; std::getline(table, line);) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields.size() > kUser && fields[kState] == kListening && fields[kAddress] == place) {
      return fields[kUser] == absl::StrCat(user);
    }
  }
  return false;
}

}  // namespace

std::shared_ptr<const LocalToken> LocalToken::Find(absl::string_view address) {
  if (absl::string_view path = address; absl::ConsumePrefix(&path, "unix:")) {
    std::error_code missing;
    const std::string socket = std::filesystem::canonical(std::string(path), missing);
    if (missing) return nullptr;
    // A socket in a deep folder can be reached only by a shorter name.
    const bool fits = socket.size() < sizeof(sockaddr_un::sun_path);
    return Read(absl::StrCat(socket, kSocketTokenSuffix),
                fits ? "unix:" + socket : std::string(address));
  }
  int port = 0;
  if (!absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port)) return nullptr;
  const std::string prefix = LocalTokenFolderPrefix(port);
  std::vector<std::filesystem::path> folders = LocalTokenFolders(prefix);
  // IPv4 goes first, or a server at [::1] could take the calls to localhost from the usual one.
  std::ranges::sort(folders, {}, [](const auto& folder) { return folder.filename(); });
  for (const std::filesystem::path& folder : folders) {
    std::string ip = folder.filename().native().substr(prefix.size());
    ip = ip.substr(0, ip.find('-'));
    const bool is_ipv4 = ip.find(':') == std::string::npos;
    auto token = Read(absl::StrCat(folder.native(), "/", kLocalTokenFileName),
                      absl::StrCat(is_ipv4 ? ip : "[" + ip + "]", ":", port));
    // Anyone can leave such a file, so another user's counts only if that user has the address.
    if (token != nullptr && (token->owner_ == geteuid() || ListensAt(token->owner_, ip, port)) &&
        LeadsTo(BareHostOf(address), ip)) {
      return token;
    }
  }
  return nullptr;
}

std::shared_ptr<const LocalToken> LocalToken::Read(const std::string& path, std::string address) {
  auto token = std::make_shared<LocalToken>();
  token->file_ = FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat file{};
  if (fstat(token->file_.number(), &file) != 0 || !S_ISREG(file.st_mode)) return nullptr;
  token->owner_ = file.st_uid;
  token->address_ = std::move(address);
  std::string& text = token->text_;
  text.resize(kLocalTokenLength);
  const bool is_whole = read(token->file_.number(), text.data(), text.size()) == std::ssize(text) &&
                        std::ranges::all_of(text, absl::ascii_isxdigit);
  return is_whole && token->IsLive() ? token : nullptr;
}

bool LocalToken::IsLive() const {
  // Unlike a port, a socket's path can be taken from a running server.
  struct stat socket{};
  absl::string_view path = address_;
  const bool is_replaced = absl::ConsumePrefix(&path, "unix:") &&
                           lstat(std::string(path).c_str(), &socket) == 0 &&
                           socket.st_uid != owner_;
  return !is_replaced && IsLockedByServer(file_.number());
}

}  // namespace hashery::internal
