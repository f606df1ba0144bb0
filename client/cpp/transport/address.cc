#include "client/cpp/transport/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/connect_options.h"
#include "engine/core/internal/names.h"
#include "engine/core/shard.h"

namespace hashery::internal {
namespace {

constexpr absl::string_view kUnixPrefix = "unix:";

absl::string_view HostOf(absl::string_view address) {
  return address.substr(0, address.rfind(':'));
}

// gRPC would take a missing port for 443, and a mistyped scheme for a host.
absl::Status ValidateAddress(absl::string_view address) {
  if (IsUnixSocket(address) && address != kUnixPrefix) return absl::OkStatus();
  const absl::string_view host = HostOf(address);
  const bool bracketed = absl::StartsWith(host, "[") && absl::EndsWith(host, "]");
  const auto is_allowed = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(bracketed ? "[]:.%" : "-._", c);
  };
  int port = 0;
  if (!host.empty() && host != address && std::all_of(host.begin(), host.end(), is_allowed) &&
      absl::SimpleAtoi(address.substr(host.size() + 1), &port) && port >= 1 && port <= 65535) {
    return absl::OkStatus();
  }
  return InvalidArgument("server address: got ", Quoted(address),
                         ", expected HOST:PORT or unix:PATH, such as ", kDefaultServerAddress);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseAddresses(absl::string_view list) {
  std::vector<std::string> addresses = absl::StrSplit(list, ',');
  if (addresses.size() > kMaxShards) {
    return InvalidArgument("server addresses: got ", addresses.size(), ", expected at most ",
                           kMaxShards);
  }
  std::set<absl::string_view> seen;
  for (std::string& address : addresses) {
    absl::StripAsciiWhitespace(&address);
    HASHERY_RETURN_IF_ERROR(ValidateAddress(address));
    if (!seen.insert(address).second) {
      return InvalidArgument("server addresses: got ", Quoted(address),
                             " twice, expected a server of its own for each shard");
    }
  }
  return addresses;
}

absl::StatusOr<std::vector<std::vector<std::string>>> ParseReplicas(
    absl::string_view text, const std::vector<std::string>& addresses) {
  constexpr size_t kMostReplicas = 16;
  std::vector<std::vector<std::string>> replicas(addresses.size());
  if (absl::StripAsciiWhitespace(text).empty()) return replicas;
  const std::vector<absl::string_view> lists = absl::StrSplit(text, ';');
  if (lists.size() != addresses.size()) {
    return InvalidArgument("replicas: got lists for ", lists.size(), " of ", addresses.size(),
                           " servers, expected one for each, with semicolons between the lists");
  }
  std::set<std::string> seen(addresses.begin(), addresses.end());
  for (size_t shard = 0; shard < lists.size(); ++shard) {
    for (absl::string_view entry : absl::StrSplit(lists[shard], ',', absl::SkipWhitespace())) {
      entry = absl::StripAsciiWhitespace(entry);
      HASHERY_RETURN_IF_ERROR(WithContext(ValidateAddress(entry), "replicas"));
      if (entry == addresses[shard]) continue;
      if (!seen.emplace(entry).second) {
        return InvalidArgument("replicas: got ", Quoted(entry),
                               " twice, expected each server once");
      }
      replicas[shard].emplace_back(entry);
    }
    if (replicas[shard].size() > kMostReplicas) {
      return InvalidArgument("replicas: got ", replicas[shard].size(),
                             " for one server, expected at most ", kMostReplicas);
    }
  }
  return replicas;
}

std::string BareHostOf(absl::string_view address) {
  return std::string(absl::StripSuffix(absl::StripPrefix(HostOf(address), "["), "]"));
}

bool IsUnixSocket(absl::string_view address) { return absl::StartsWith(address, kUnixPrefix); }

bool IsLoopback(absl::string_view address) {
  const std::string host(HostOf(address));
  if (IsUnixSocket(address) || absl::EqualsIgnoreCase(host, "localhost") || host == "[::1]")
    return true;
  // A name such as 127.example.com is not.
  in_addr number{};
  return absl::StartsWith(host, "127.") && inet_pton(AF_INET, host.c_str(), &number) == 1;
}

bool IsOnThisHost(absl::string_view address) {
  return IsLoopback(address) || HostOf(address) == "0.0.0.0" || HostOf(address) == "[::]";
}

}  // namespace hashery::internal
