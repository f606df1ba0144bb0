#pragma once

#include "engine/runtime/runtime.h"
#include "engine/verbs/table/erase.h"
#include "engine/verbs/table/find.h"
#include "engine/verbs/table/insert.h"

namespace hashery {

using verbs::TableResult;

enum class Verb : uint8_t { kInsert, kFind, kErase };

// Any of the three verbs on keys, so that tests can choose one as they run.
struct TableRequest {
  Verb verb;
  std::string name;
  TensorView keys;
  std::vector<ColumnView> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  OnMissing on_missing = OnMissing::kInsert;
  bool return_evicted = false;
  verbs::ColumnNames returned_columns;
  RequestId id;
  Caller caller;

  void SubmitTo(Runtime& runtime, const Callback<TableResult>& done) const;
};

}  // namespace hashery
