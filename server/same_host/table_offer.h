#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "hashery/v1/same_host.pb.h"
#include "server/dispatch.h"

namespace hashery {

// A frozen table's memory on its way to a reader, which takes one descriptor at a time, since a
// large table has more pieces than a process may have open files.
class TableOffer {
 public:
  // Describes the table in `reply`, and gives the lease. The memory is kept, and `shares` are
  // counted, until the last copy of that is closed.
  absl::StatusOr<FileDescriptor> Begin(ServerContext& context, verbs::Map::Result table,
                                       Admission::BufferShares shares, v1::MappedTable& reply);
  absl::StatusOr<FileDescriptor> NextPiece();
  void End();

 private:
  std::shared_ptr<const Loan> loan_;
  std::deque<std::pair<const Mapping*, size_t>> pieces_;
};

}  // namespace hashery
