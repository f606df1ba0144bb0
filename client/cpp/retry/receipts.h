#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "client/cpp/transport/process.h"

namespace hashery::v1 {
class Expectation;
}  // namespace hashery::v1

// Each reply from a session has a receipt for the version that answered. A handle sends its latest
// with each request, so the server can tell it when a restart has taken that version back. See
// Expectation in proto/hashery/v1/durability.proto.

namespace hashery::internal {

// The first bytes of a receipt, which stay the same until the session is replaced or loses writes.
absl::string_view HistoryOf(absl::string_view receipt);

// Chooses the error of a call from those of its parts: the first, unless one reports a loss, of
// which the caller hears only once.
inline void KeepGravest(const absl::Status& part, absl::Status& whole) {
  if (whole.ok() || (absl::IsDataLoss(part) && !absl::IsDataLoss(whole))) whole = part;
}

// The receipts that a handle has from one server: the latest of each history, so normally one.
// Thread-safe, and a forked child goes on from its parent's.
class Receipts {
 public:
  using Receipt = std::array<unsigned char, 40>;
  using Set = absl::InlinedVector<Receipt, 1>;

  // A copy for one long call, which so learns of a loss even if another call on the handle was told
  // first. `handles` still learns all that the copy does.
  static std::shared_ptr<Receipts> Branch(std::shared_ptr<Receipts> handles);

  // All of them, or unless `session_id` is 0, those of that session.
  Set Current(uint64_t session_id) const;
  // After a request that carried `sent` has succeeded with this receipt.
  void NoteSuccess(const Set& sent, absl::string_view receipt);
  // After one has failed with kDataLoss. Returns false, and changes nothing, if `sent` is out of
  // date, as when another call has reported the loss. The request should then be sent again.
  bool NoteLoss(const Set& sent);

 private:
  std::shared_ptr<Receipts> trunk_;  // Of a branch.
  Set held_ ABSL_GUARDED_BY(ForkMutex());
};

// What a request insists on.
struct Expectation {
  // Fills in a request's `expect`, for one attempt.
  void WriteTo(v1::Expectation& expect);
  // How that attempt ended. See Receipts.
  void NoteSuccess(absl::string_view receipt) const {
    if (receipts != nullptr) receipts->NoteSuccess(sent, receipt);
  }
  bool NoteLoss() const { return sent.empty() || receipts->NoteLoss(sent); }

  bool is_empty() const { return receipts == nullptr && session_id == 0 && table_id == 0; }

  std::shared_ptr<Receipts> receipts;  // Null if losses are ignored.
  uint64_t session_id = 0;
  uint64_t table_id = 0;
  Receipts::Set sent;  // With the last attempt.
};

}  // namespace hashery::internal
