#include "engine/storage/request_window.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "engine/storage/change.h"

namespace hashery {
namespace {

// About the memory that an entry takes beside its result.
constexpr int64_t kEntryBytes = 192;
constexpr uint64_t kLastSequence = std::numeric_limits<uint64_t>::max();

}  // namespace

absl::StatusOr<KeptResult> RequestWindow::Find(const RequestId& id) const {
  const auto client = clients_.find(id.client);
  if (!id.is_set() || client == clients_.end()) return nullptr;
  if (const auto kept = results_.find({id.client, id.sequence}); kept != results_.end()) {
    return kept->second.result;
  }
  if (id.sequence >= client->second.floor) {
    const auto later = results_.upper_bound({id.client, id.sequence});
    if (!id.in_order || later == results_.end() || later->first.first != id.client) return nullptr;
    return absl::AbortedError(absl::StrCat("request_id: sequence ", id.sequence,
                                           " was not applied in its turn, and ",
                                           later->first.second, " has been since"));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("request_id: sequence ", id.sequence,
                   " has left the window, which for this client starts at ", client->second.floor,
                   "; it was not applied now, and may have been before"));
}

void RequestWindow::Add(const RequestId& id, KeptResult result) {
  const auto [entry, is_new] = clients_.try_emplace(id.client);
  Client& client = entry->second;
  if (!is_new) oldest_clients_.erase(client.age);
  client.age = oldest_clients_.insert(oldest_clients_.end(), id.client);
  client.floor = std::max(client.floor, id.oldest_pending);
  if (id.oldest_pending > 0) Drop(id.client, 0, id.oldest_pending - 1);

  if (id.sequence > 0) {
    const Key key(id.client, id.sequence);
    Drop(id.client, id.sequence, id.sequence);
    result_bytes_ += kEntryBytes + std::ssize(*result);
    results_[key] = {std::move(result), oldest_results_.insert(oldest_results_.end(), key)};
  }
  while (result_bytes_ > limits_.result_bytes && results_.size() > 1) {
    const auto [owner, sequence] = oldest_results_.front();
    uint64_t& floor = clients_.at(owner).floor;
    floor = std::max({floor, sequence, sequence + 1});
    Drop(owner, sequence, sequence);
  }
  if (std::ssize(clients_) > limits_.clients) {
    Drop(oldest_clients_.front(), 0, kLastSequence);
    clients_.erase(oldest_clients_.front());
    oldest_clients_.pop_front();
  }
}

void RequestWindow::Drop(uint64_t client, uint64_t first, uint64_t last) {
  const auto end = results_.upper_bound({client, last});
  for (auto entry = results_.lower_bound({client, first}); entry != end;) {
    result_bytes_ -= kEntryBytes + std::ssize(*entry->second.result);
    oldest_results_.erase(entry->second.age);
    entry = results_.erase(entry);
  }
}

void RequestWindow::AddEffectsTo(Record& change) const {
  for (const uint64_t client : oldest_clients_) {
    AddEffect(change, effect::Remember{{client, 0, clients_.at(client).floor}});
  }
  for (const Key& key : oldest_results_) {
    const KeptResult& result = results_.at(key).result;
    AddEffect(change, effect::Remember{{key.first, key.second}, BytesIn(*result)}, result);
  }
}

int64_t RequestWindow::bytes() const {
  return result_bytes_ + std::ssize(clients_) * kEffectOverhead;
}

}  // namespace hashery
