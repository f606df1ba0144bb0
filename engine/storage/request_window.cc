#include "engine/storage/request_window.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"

namespace hashery {
namespace {

// About the memory that an entry takes beside its result.
constexpr int64_t kEntryBytes = 192;
constexpr int64_t kClientBytes = 96;
constexpr uint64_t kLastSequence = std::numeric_limits<uint64_t>::max();

}  // namespace

int64_t WindowBudget::used() const {
  const MutexLock lock(mutex_);
  return used_;
}

RequestWindow::~RequestWindow() {
  const MutexLock lock(budget_.mutex_);
  budget_.by_size_.erase({settled_bytes_, this});
  budget_.used_ -= settled_bytes_;
}

absl::StatusOr<KeptResult> RequestWindow::Find(const RequestId& id) const {
  const MutexLock lock(budget_.mutex_);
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
  const MutexLock lock(budget_.mutex_);
  const auto [entry, is_new] = clients_.try_emplace(id.client);
  Client& client = entry->second;
  if (!is_new) oldest_clients_.erase(client.age);
  client.age = oldest_clients_.insert(oldest_clients_.end(), id.client);
  client.floor = std::max(client.floor, id.oldest_pending);
  if (id.oldest_pending > 0) Drop(id.client, 0, id.oldest_pending - 1);

  const int64_t newest_bytes = id.sequence > 0 ? std::ssize(*result) : 0;
  if (id.sequence > 0) {
    const Key key(id.client, id.sequence);
    Drop(id.client, id.sequence, id.sequence);
    result_bytes_ += kEntryBytes + newest_bytes;
    results_[key] = {std::move(result), oldest_results_.insert(oldest_results_.end(), key)};
  }
  while (result_bytes_ > limits_.result_bytes && results_.size() > 1) DropOldestResult();
  if (std::ssize(clients_) > limits_.clients) DropOldestClient();
  Settle();
  // One huge result may pass the limit, rather than push out all the others.
  const int64_t allowed = std::max(budget_.limit_, newest_bytes + budget_.limit_ / 2);
  while (budget_.used_ > allowed) {
    auto largest = budget_.by_size_.rbegin();
    while (largest != budget_.by_size_.rend() && !largest->second->GiveUpOldest(*this)) ++largest;
    if (largest == budget_.by_size_.rend()) break;
    largest->second->Settle();
  }
}

void RequestWindow::Add(const effect::Remember& remembered) {
  const auto result = std::make_shared<std::string>();
  AppendBytes(*result, remembered.result);
  Add(remembered.id, result);
}

bool RequestWindow::GiveUpOldest(const RequestWindow& adding) {
  const size_t spared = this == &adding ? 1 : 0;
  if (results_.size() > spared) {
    DropOldestResult();
    return true;
  }
  // A forgotten client's repeat would apply again, so clients go only where they fill the window.
  if (clients_.size() <= spared || result_bytes_ > settled_bytes_ / 2) return false;
  DropOldestClient();
  return true;
}

std::vector<RequestId> RequestWindow::Release(std::span<const uint64_t> clients) {
  const MutexLock lock(budget_.mutex_);
  std::vector<RequestId> floors;
  for (auto next = results_.begin(); next != results_.end();) {
    const auto client = std::ranges::lower_bound(clients, next->first.first);
    if (client == clients.end()) break;
    next = results_.upper_bound({*client, kLastSequence});
    if (next == results_.begin() || std::prev(next)->first.first != *client) continue;
    const uint64_t last = std::prev(next)->first.second;
    uint64_t& floor = clients_.at(*client).floor;
    floor = std::max({floor, last, last + 1});
    floors.push_back({.client = *client, .oldest_pending = floor});
    Drop(*client, 0, kLastSequence);
  }
  Settle();
  return floors;
}

void RequestWindow::DropOldestResult() {
  const auto [owner, sequence] = oldest_results_.front();
  uint64_t& floor = clients_.at(owner).floor;
  floor = std::max({floor, sequence, sequence + 1});
  Drop(owner, sequence, sequence);
}

void RequestWindow::DropOldestClient() {
  Drop(oldest_clients_.front(), 0, kLastSequence);
  clients_.erase(oldest_clients_.front());
  oldest_clients_.pop_front();
}

void RequestWindow::Settle() {
  const int64_t bytes = result_bytes_ + std::ssize(clients_) * kClientBytes;
  if (bytes == settled_bytes_) return;
  budget_.by_size_.erase({settled_bytes_, this});
  budget_.by_size_.insert({bytes, this});
  budget_.used_ += bytes - std::exchange(settled_bytes_, bytes);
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
  const MutexLock lock(budget_.mutex_);
  for (const uint64_t client : oldest_clients_) {
    AddEffect(change, effect::Remember{{client, 0, clients_.at(client).floor}});
  }
  for (const Key& key : oldest_results_) {
    const KeptResult& result = results_.at(key).result;
    AddEffect(change, effect::Remember{{key.first, key.second}, BytesIn(*result)}, result);
  }
}

int64_t RequestWindow::bytes() const {
  const MutexLock lock(budget_.mutex_);
  return result_bytes_ + std::ssize(clients_) * kEffectOverhead;
}

}  // namespace hashery
