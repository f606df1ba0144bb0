#pragma once

#include <memory>

#include "engine/core/internal/names.h"
#include "engine/verbs/upkeep/upkeep.h"

namespace hashery::verbs {

// Freezes or thaws a table.
struct SetFrozen : Upkeep {
  static constexpr Traits kTraits{.kind = SessionKind::kTable,
                                  .changes = Changes::kDefinition,
                                  .may_change_frozen_table = true};
  using Result = SessionInfo;
  // What the note in the log points to.
  using Work = ChangeHistory::SharedBytes;

  bool frozen = true;

  static WriteBounds Bounds(const Batch& batch) {
    const Work source = SourceVersion(batch);
    return {.result_bytes = source ? kEffectOverhead + std::ssize(*source) : 0};
  }

  absl::Status Apply(BatchOf<SetFrozen>& batch) const {
    HASHERY_RETURN_IF_ERROR(batch.ApplyAndRecord(effect::SetFrozen{frozen}));
    // A published copy still equals its source, and so can take the next delta.
    batch.work = SourceVersion(batch);
    if (batch.work == nullptr) return absl::OkStatus();
    return batch.ApplyAndRecord(effect::Note{effect::Note::Kind::kCopied,
                                             batch.session.journal().VersionAfter(1).number,
                                             BytesIn(*batch.work)});
  }

 private:
  static Work SourceVersion(const Batch& batch) {
    const int64_t version = batch.session.journal().history.latest().number;
    return batch.table.rows().history().SourceVersionAt(version);
  }
};

// Lends a frozen table's memory. It changes nothing that a request can see, so a follower runs it.
struct Map : Upkeep {
  static constexpr Traits kTraits{SessionKind::kTable, Changes::kNothing};
  struct Result {
    SessionInfo session;
    std::shared_ptr<const Loan> loan;
  };
  using Work = std::shared_ptr<const Loan>;

  static absl::Status Validate(const Target& target, Plan& plan) {
    plan.moves_memory = true;
    return Upkeep::Validate(target, plan);
  }

  static absl::Status Apply(BatchOf<Map>& batch) {
    if (!batch.table.is_frozen()) {
      return absl::FailedPreconditionError(
          absl::StrCat("the table ", Quoted(batch.name),
                       " is not frozen, and cannot be mapped; freeze it first"));
    }
    HASHERY_ASSIGN_OR_RETURN(batch.work, batch.session.Lend());
    return absl::OkStatus();
  }

  // What the session has published may be older than the table.
  static Result Answer(const BatchOf<Map>& batch, size_t /*request*/) {
    SessionInfo session = batch.session.Describe();
    session.table = batch.table.spec();
    session.size = batch.table.size();
    session.end_row = batch.table.rows().end();
    session.version = batch.session.journal().history.latest().number;
    session.frozen = true;
    return {std::move(session), batch.work};
  }
};

}  // namespace hashery::verbs
