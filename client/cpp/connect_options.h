#pragma once

#include <chrono>
#include <optional>

#include "absl/strings/string_view.h"

namespace hashery {

inline constexpr absl::string_view kDefaultServerAddress = "127.0.0.1:7411";

struct ConnectOptions {
  // How long Connect waits for a host that neither answers nor refuses.
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(10);
  // How long each later call may take, its retries included. A write that times out may still have
  // happened.
  std::optional<std::chrono::milliseconds> timeout;
  // How long a call is sent again while the server is unavailable, as through a restart. A write
  // that is sent again applies once. Zero turns retries off.
  std::chrono::milliseconds retry_time = std::chrono::seconds(30);
};

}  // namespace hashery
