#include <hiredis/hiredis.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "bench/requests/served_table.h"
#include "bench/steps.h"

namespace hashery::bench {
namespace {

using ValkeyLink = std::shared_ptr<redisContext>;
using ValkeyReply = std::unique_ptr<redisReply, void (*)(void*)>;

int FreePort() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* any = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  const bool is_bound =
      bind(probe.number(), any, length) == 0 && getsockname(probe.number(), any, &length) == 0;
  return is_bound ? ntohs(address.sin_port) : 0;
}

// Written out here, since hiredis would take longer to format the keys than the server to find
// them.
std::string Command(absl::string_view verb, std::span<const uint64_t> words) {
  std::string text =
      absl::StrCat("*", words.size() + 1, "\r\n$", verb.size(), "\r\n", verb, "\r\n");
  for (const uint64_t& word : words) {
    text.append("$8\r\n").append(reinterpret_cast<const char*>(&word), sizeof(word)).append("\r\n");
  }
  return text;
}

absl::StatusOr<ValkeyReply> Ask(const ValkeyLink& link, const std::string& command) {
  void* answer = nullptr;
  if (link->err != 0 ||
      redisAppendFormattedCommand(link.get(), command.data(), command.size()) != REDIS_OK ||
      redisGetReply(link.get(), &answer) != REDIS_OK) {
    return absl::UnavailableError(absl::StrCat("Valkey: ", link->errstr));
  }
  ValkeyReply reply(static_cast<redisReply*>(answer), freeReplyObject);
  if (reply->type != REDIS_REPLY_ERROR) return reply;
  return absl::InternalError(absl::StrCat("Valkey: ", reply->str));
}

}  // namespace

absl::StatusOr<Valkey> Valkey::Start(const Run& run) {
  if (run.valkey.empty()) {
    return absl::NotFoundError("install valkey-server or redis-server, or give --valkey");
  }
  Valkey valkey;
  valkey.port_ = FreePort();
  HASHERY_ASSIGN_OR_RETURN(
      valkey.process_,
      ChildProcess::Start(run.scratch_folder,
                          {run.valkey, "--bind", "127.0.0.1", "--port", absl::StrCat(valkey.port_),
                           "--unixsocket", "socket", "--save", "", "--io-threads", "4"}));
  HASHERY_RETURN_IF_ERROR(valkey.process_->ReadUntil("eady to accept connections").status());
  return valkey;
}

absl::Status Valkey::Load(int64_t size) {
  constexpr int64_t kKeysInOneSet = 4096;
  size_ = size;
  const ValkeyLink link(redisConnect("127.0.0.1", port_), redisFree);
  for (int64_t first = 0; first < size; first += kKeysInOneSet) {
    std::vector<uint64_t> pairs;
    for (int64_t number = first; number < std::min(size, first + kKeysInOneSet); ++number) {
      pairs.insert(pairs.end(), 2, Numbering::KeyOf(number));
    }
    HASHERY_RETURN_IF_ERROR(Ask(link, Command("MSET", pairs)).status());
  }
  return absl::OkStatus();
}

NewCaller Valkey::Finder(int64_t batch, bool on_unix_socket) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    const ValkeyLink link(on_unix_socket ? redisConnectUnix(process_->socket_path().c_str())
                                         : redisConnect("127.0.0.1", port_),
                          redisFree);
    return [link, batches = KeyBatches(batch, size_, number)]() mutable -> absl::Status {
      const std::span<const uint64_t> keys = batches.Next();
      HASHERY_ASSIGN_OR_RETURN(const ValkeyReply reply, Ask(link, Command("MGET", keys)));
      const redisReply* last =
          reply->elements == keys.size() ? reply->element[keys.size() - 1] : nullptr;
      if (last != nullptr && last->len == sizeof(uint64_t) &&
          std::memcmp(last->str, &keys.back(), sizeof(uint64_t)) == 0) {
        return absl::OkStatus();
      }
      return absl::InternalError("Valkey gave a wrong value");
    };
  };
}

}  // namespace hashery::bench
