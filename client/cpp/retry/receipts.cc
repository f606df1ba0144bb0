#include "client/cpp/retry/receipts.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "hashery/v1/durability.pb.h"

namespace hashery::internal {
namespace {

using Receipt = Receipts::Receipt;

constexpr size_t kHistoryBytes = 16;
constexpr size_t kMostReceipts = 64;  // That a request may carry.

absl::string_view BytesOf(const Receipt& receipt) {
  return {reinterpret_cast<const char*>(receipt.data()), receipt.size()};
}

uint64_t SessionIdIn(const Receipt& receipt) {
  uint64_t id = 0;
  for (size_t i = 0; i < sizeof(id); ++i) id = id << 8 | receipt[i];
  return id;
}

bool Holds(const Receipts::Set& set, const Receipt& receipt) {
  return std::ranges::find(set, receipt) != set.end();
}

}  // namespace

absl::string_view HistoryOf(absl::string_view receipt) { return receipt.substr(0, kHistoryBytes); }

std::shared_ptr<Receipts> Receipts::Branch(std::shared_ptr<Receipts> handles) {
  if (handles == nullptr) return nullptr;
  auto branch = std::make_shared<Receipts>();
  const MutexLock lock(ForkMutex());
  branch->held_ = handles->held_;
  branch->trunk_ = std::move(handles);
  return branch;
}

Receipts::Set Receipts::Current(uint64_t session_id) const {
  Set chosen;
  const MutexLock lock(ForkMutex());
  for (const Receipt& held : held_) {
    if (session_id == 0 || SessionIdIn(held) == session_id) chosen.push_back(held);
  }
  return chosen;
}

void Receipts::NoteSuccess(const Set& sent, absl::string_view receipt) {
  Receipt latest;
  // A reply without a receipt vouches for nothing.
  if (receipt.size() != latest.size()) return;
  std::memcpy(latest.data(), receipt.data(), latest.size());
  if (trunk_ != nullptr) trunk_->NoteSuccess(sent, receipt);

  const MutexLock lock(ForkMutex());
  Set others;
  for (const Receipt& held : held_) {
    if (HistoryOf(BytesOf(held)) == HistoryOf(receipt)) {
      latest = std::max(latest, held);
    } else if (!Holds(sent, held)) {
      others.push_back(held);
    }
  }
  if (others.size() == kMostReceipts) others.erase(others.begin());
  held_ = std::move(others);
  held_.push_back(latest);
}

bool Receipts::NoteLoss(const Set& sent) {
  if (trunk_ != nullptr) trunk_->NoteLoss(sent);
  const MutexLock lock(ForkMutex());
  for (const Receipt& one : sent) {
    if (!Holds(held_, one)) return false;
  }
  for (const Receipt& one : sent) held_.erase(std::ranges::find(held_, one));
  return true;
}

void Expectation::WriteTo(v1::Expectation& expect) {
  expect.Clear();
  expect.set_session_id(session_id);
  expect.set_table_id(table_id);
  // A session that was replaced, and is held, would take its successor's receipts for a loss.
  if (receipts != nullptr) sent = receipts->Current(session_id);
  for (const Receipt& receipt : sent) expect.add_receipts(receipt.data(), receipt.size());
}

}  // namespace hashery::internal
