#pragma once

// What the verbs that read a page of changes share. proto/hashery/v1/changes.proto describes a
// delta, and session/tracker.h what a table keeps for it. The erased keys come first and then the
// written rows, so a key that returns while a delta is being read ends up present.

#include <optional>
#include <span>
#include <string>

#include "engine/verbs/verb.h"

namespace hashery::verbs {

struct ChangeQuery {
  std::string since;
  std::string cursor;
  int64_t page_rows = 0;
};

struct ChangeProgress {
  std::string version;
  std::string cursor;
};

template <typename Rows>
struct ChangePage {
  Rows written;
  TensorView erased;
  ChangeProgress progress;
};

// A verb's Work.
struct ListedChanges {
  std::optional<Outputs> erased;
  int64_t erased_count = 0;
  ChangeProgress progress;
};

// Completes a plan whose outputs are set. The first of them is the rows.
absl::Status PlanChanges(const Target& target, const ChangeQuery& query, Plan& plan);

// Gives the batch an element for each written row of the page, and fills in its first output.
// `columns` are those that the page returns, for a session that can gain columns.
absl::StatusOr<ListedChanges> ListChanges(Batch& batch, const ChangeQuery& query,
                                          std::span<const int> columns = {});

template <typename Verb, typename Rows>
ChangePage<Rows> PageOf(const BatchOf<Verb>& batch, Rows written) {
  const ListedChanges& listed = batch.work;
  return {std::move(written),
          listed.erased->View(0, batch.table.spec().key, 0, listed.erased_count), listed.progress};
}

}  // namespace hashery::verbs
