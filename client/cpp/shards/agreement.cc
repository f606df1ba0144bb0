// HoldOneTable.

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>
#include <utility>

#include "absl/hash/hash.h"
#include "client/cpp/shards/sharded_tables.h"
#include "client/cpp/shards/survey.h"

namespace hashery::internal {
namespace {

// Shards that disagree for this long, with no change on any, are not in the middle of a rename.
constexpr std::chrono::milliseconds kRenameTime = std::chrono::seconds(5);
constexpr std::chrono::milliseconds kShortestLookAgain(1);
constexpr std::chrono::milliseconds kLongestLookAgain(100);

// The last few tables that each shard was seen to belong to. Under constant publishing the shards
// may never agree at one moment, but each table passes through them all.
class RecentHolds {
 public:
  explicit RecentHolds(int shards) : holds_(shards) {}

  // Holds each shard's present session too.
  absl::StatusOr<Survey> Look(const Servers& servers, absl::string_view name) {
    constexpr size_t kMostPerShard = 3;
    return Survey::Ask(servers, name, [&](int shard) -> absl::StatusOr<SessionInfo> {
      HASHERY_ASSIGN_OR_RETURN(Hold hold, Hold::Take(servers.at(shard), name));
      // Gives the session's problem, or waits out its reload.
      if (hold.session().out_of_service) {
        HASHERY_RETURN_IF_ERROR(OpenSession(servers.at(shard), name, SessionKind::kTable).status());
        HASHERY_ASSIGN_OR_RETURN(hold, Hold::Take(servers.at(shard), name));
      }
      std::deque<Hold>& holds = holds_[shard];
      std::erase_if(holds, [&](const Hold& older) { return TableOf(older) == TableOf(hold); });
      if (holds.size() == kMostPerShard) holds.pop_back();
      return holds.emplace_front(std::move(hold)).session();
    });
  }

  std::vector<Hold> Latest() const {
    std::vector<Hold> latest;
    latest.reserve(holds_.size());
    for (const std::deque<Hold>& holds : holds_) latest.push_back(holds.front());
    return latest;
  }

  // Those of the latest table that is held on every shard, if any.
  std::vector<Hold> OfOneTable() const {
    for (const Hold& candidate : holds_.front()) {
      std::vector<Hold> table;
      for (const std::deque<Hold>& holds : holds_) {
        const auto match = std::ranges::find(holds, TableOf(candidate), TableOf);
        if (match != holds.end()) table.push_back(*match);
      }
      if (table.size() == holds_.size()) return table;
    }
    return {};
  }

  // Changes whenever a shard's session does.
  uint64_t Fingerprint() const {
    std::vector<uint64_t> ids;
    ids.reserve(holds_.size());
    for (const std::deque<Hold>& holds : holds_) ids.push_back(holds.front().session().id);
    return absl::HashOf(ids);
  }

 private:
  static uint64_t TableOf(const Hold& hold) { return hold.session().table.shard.table_id; }

  std::vector<std::deque<Hold>> holds_;  // For each shard, the latest first.
};

}  // namespace

absl::StatusOr<std::vector<Hold>> HoldOneTable(const Servers& servers, absl::string_view name) {
  const Deadline timeout(servers.at(0).retrier().timeout());
  RecentHolds holds(servers.count());
  uint64_t state = 0;
  Deadline patience(kRenameTime);
  for (auto pause = kShortestLookAgain;; pause = std::min(2 * pause, kLongestLookAgain)) {
    HASHERY_ASSIGN_OR_RETURN(const Survey survey, holds.Look(servers, name));
    absl::Status fault = survey.Whole().status();
    if (fault.ok()) return holds.Latest();
    if (!survey.is_mixture()) return fault;
    if (std::vector<Hold> table = holds.OfOneTable(); !table.empty()) return table;

    if (const uint64_t now = holds.Fingerprint(); now != state) {
      state = now;
      patience = Deadline(kRenameTime);
      pause = kShortestLookAgain;
    }
    if (patience.is_over()) servers.lasting_mixture() = state;
    if (servers.lasting_mixture() == state || timeout.is_over()) return fault;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace hashery::internal
