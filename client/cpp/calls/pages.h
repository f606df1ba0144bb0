#pragma once

#include "client/cpp/calls/servers.h"
#include "engine/core/page_receiver.h"

namespace hashery::internal {

// Asks for a frozen table's memory on the same-host channel. With replicas, it asks each server in
// turn, since any of them may be the one on this host.
absl::Status FetchPages(const Servers& servers, const OpenedSession& table, PageReceiver& receiver);

}  // namespace hashery::internal
