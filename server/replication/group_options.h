#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/connect_options.h"

namespace hashery {

// How a server finds the others of its group. hasheryd's flags describe each field.
struct GroupOptions {
  // From --follow and --peers. Without any, the server never follows.
  std::vector<std::string> peers;
  bool starts_as_follower = false;
  std::string advertise;
  // Only the token, `tls` and `insecure` count.
  ConnectOptions dial;
  std::optional<std::chrono::microseconds> max_lag;
};

}  // namespace hashery
