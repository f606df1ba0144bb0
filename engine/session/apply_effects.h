#pragma once

#include <span>

#include "engine/storage/change.h"
#include "engine/table/table.h"

namespace hashery {

// Applies one change to a table that is serving, and keeps the table's index in step. Given the
// changes of another table in order, this one gets the same keys in the same rows. Effects from a
// file or another server must first pass a RowLedger, and their arrays must stay valid until the
// device's next Wait. Versions and kept results are the journal's, and are passed over.
//
// A single effect that fails has changed nothing. A longer change that fails for lack of memory may
// be half applied, and the table must then be loaded again.
absl::Status ApplyEffects(Table& table, std::span<const Effect> change);

}  // namespace hashery
