#include "client/cpp/calls/opened_session.h"

#include <algorithm>
#include <utility>

#include "client/cpp/calls/totals.h"
#include "engine/core/internal/training.h"

namespace hashery::internal {

OpenedSession::Description::Description(SessionInfo session)
    : whole(std::move(session)), definition(WithoutTraining(whole.table)) {}

OpenedSession::OpenedSession(const std::vector<SessionInfo>& shards, OnDataLoss on_data_loss,
                             const OpenOptions& options)
    : descriptions_{Description(shards.size() == 1 ? shards.front() : TotalOf(shards))},
      current_(&descriptions_.front()),
      is_pinned_(options.pin),
      table_id_(shards.front().table.shard.table_id) {
  for (const SessionInfo& shard : shards) {
    Expectation& expectation = expectations_.emplace_back();
    if (is_pinned_) expectation.session_id = shard.id;
    if (on_data_loss == OnDataLoss::kIgnore) continue;
    expectation.receipts = std::make_shared<Receipts>();
    expectation.receipts->NoteSuccess({}, shard.receipt);
  }
}

void OpenedSession::Redescribe(SessionInfo whole) const {
  const MutexLock lock(ForkMutex());
  // The replies to two threads' calls may come in either order.
  if (whole.id == description().id && whole.version < description().version) return;
  current_ = &descriptions_.emplace_front(std::move(whole));
}

bool OpenedSession::LearnColumns(const std::vector<SessionInfo>& shards) const {
  SessionInfo whole = shards.size() == 1 ? shards.front() : TotalOf(shards);
  if (std::ranges::equal(whole.table.columns, table().columns, AreDefinedAlike)) return false;
  const bool has_changed = !std::ranges::equal(WithoutTraining(whole.table).columns,
                                               definition().columns, AreDefinedAlike);
  Redescribe(std::move(whole));
  return has_changed;
}

}  // namespace hashery::internal
