#include "client/cpp/calls/servers.h"

#include <cstdlib>

#include "absl/strings/cord.h"
#include "client/cpp/transport/address.h"

namespace hashery::internal {
namespace {

absl::Status ValidateOptions(const ConnectOptions& options) {
  constexpr int kMostChannels = 64;
  if (options.channels < 1 || options.channels > kMostChannels) {
    return InvalidArgument("channels: got ", options.channels, ", expected 1 to ", kMostChannels);
  }
  if (options.transport == TransportKind::kInProcess) {
    return InvalidArgument("transport: got kInProcess, which only InProcessServer::Connect gives, ",
                           "for kAuto");
  }
  if (options.max_idle_bytes < 0) {
    return InvalidArgument("max_idle_bytes: got ", options.max_idle_bytes, ", expected 0 or more");
  }
  return absl::OkStatus();
}

std::string ReplicasOf(absl::string_view list, const ConnectOptions& options) {
  if (options.replicas) return *options.replicas;
  // The variable's replicas are those of the other variable's servers.
  const char* const replicas = std::getenv("HASHERY_REPLICAS");
  return replicas != nullptr && list == DefaultServerAddress() ? replicas : "";
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Servers>> Servers::Open(absl::string_view list,
                                                             const ConnectOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, ParseAddresses(list));
  HASHERY_RETURN_IF_ERROR(ValidateOptions(options));
  HASHERY_ASSIGN_OR_RETURN(const auto replicas,
                           ParseReplicas(ReplicasOf(list, options), addresses));
  std::vector<std::string> all = addresses;
  for (const auto& some : replicas) all.insert(all.end(), some.begin(), some.end());
  HASHERY_ASSIGN_OR_RETURN(const Credentials credentials, LoadCredentials(all, options));
  // These stay for the servers that are down, and connect at their first call.
  Connections untried;
  for (size_t shard = 0; shard < addresses.size(); ++shard) {
    untried.push_back(Connection::Untried(addresses[shard], replicas[shard], options, credentials));
  }
  auto servers = std::make_shared<Servers>(std::move(untried));
  const auto opened = servers->AskEach([&](int shard) {
    return Connection::Open(addresses[shard], replicas[shard], options, credentials);
  });
  bool has_answer = false;
  for (int shard = 0; shard < servers->count(); ++shard) {
    if (IsUnanswered(opened[shard].status())) continue;
    HASHERY_ASSIGN_OR_RETURN(servers->connections_[shard], opened[shard]);
    has_answer = true;
  }
  if (!has_answer) return opened.front().status();
  return servers;
}

std::shared_ptr<const Servers> Servers::WithTimeout(Timeout timeout) const {
  auto copy = std::make_shared<Servers>(*this);
  for (auto& connection : copy->connections_) connection = connection->WithTimeout(timeout);
  return copy;
}

std::string Servers::NameOf(int shard) const {
  return absl::StrCat(Shard{shard, count()}.ToString(), " (", at(shard).address(), ")");
}

absl::Status Servers::Named(int shard, const absl::Status& failure) const {
  absl::Status named = WithContext(failure, NameOf(shard));
  failure.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { named.SetPayload(type, payload); });
  return named;
}

std::shared_ptr<const OpenedSession> Servers::Remember(const std::vector<SessionInfo>& shards,
                                                       const OpenOptions& options) const {
  constexpr size_t kMostKnownSessions = 4096;
  auto opened =
      std::make_shared<const OpenedSession>(shards, at(0).options().on_data_loss, options);
  if (options.pin) return opened;
  KnownSessions& known = *shared_->sessions;
  const MutexLock lock(known.mutex);
  if (known.by_name.size() >= kMostKnownSessions) known.by_name.clear();
  return known.by_name[opened->name()] = opened;
}

std::shared_ptr<const OpenedSession> Servers::Recall(const std::string& name) const {
  KnownSessions& known = *shared_->sessions;
  const MutexLock lock(known.mutex);
  const auto found = known.by_name.find(name);
  return found == known.by_name.end() ? nullptr : found->second;
}

}  // namespace hashery::internal
