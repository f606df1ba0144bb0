#pragma once

#include <functional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/core/session_info.h"

namespace hashery {

// Joins the client, which fetches a frozen table's memory from its server, to engine::TableView,
// which maps it. Neither library links the other. A descriptor is valid only during its call.
class PageReceiver {
 public:
  virtual ~PageReceiver() = default;

  // Starts again with what hashery.v1.MappedTable holds.
  virtual absl::Status Begin(const SessionInfo& table, absl::string_view layout, int lease) = 0;
  virtual absl::Status AddPiece(int descriptor) = 0;
};

using PageSender = std::function<absl::Status(PageReceiver&)>;

}  // namespace hashery
