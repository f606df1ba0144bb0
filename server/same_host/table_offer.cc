#include "server/same_host/table_offer.h"

#include "engine/mapped/layout.h"
#include "proto/convert.h"

namespace hashery {

absl::StatusOr<FileDescriptor> TableOffer::Begin(ServerContext& context, verbs::Map::Result table,
                                                 Admission::BufferShares shares,
                                                 v1::MappedTable& reply) {
  HASHERY_ASSIGN_OR_RETURN(Lease lease, NewLease());
  loan_ = std::move(table.loan);
  const SharedArrays& shared = loan_->shared();
  const auto layout = mapped::Layout::Of(shared, context.runtime.device().uuid());
  for (size_t array = 0; array < layout.pieces.size(); ++array) {
    for (size_t piece = 0; piece < layout.pieces[array].size(); ++piece) {
      pieces_.emplace_back(shared.arrays[array].get(), piece);
    }
  }
  ToProto(table.session, reply.mutable_session());
  reply.set_layout(layout.Encode());
  reply.set_pieces(std::ssize(pieces_));
  context.freed_buffers.Add(std::move(lease.witness), std::move(shares), loan_);
  return std::move(lease.descriptor);
}

absl::StatusOr<FileDescriptor> TableOffer::NextPiece() {
  if (pieces_.empty()) return absl::FailedPreconditionError("the socket is mapping no table");
  const auto [array, piece] = pieces_.front();
  HASHERY_ASSIGN_OR_RETURN(FileDescriptor descriptor, array->Export(piece));
  pieces_.pop_front();
  if (pieces_.empty()) End();
  return descriptor;
}

void TableOffer::End() {
  pieces_.clear();
  loan_ = nullptr;
}

}  // namespace hashery
