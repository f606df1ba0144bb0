#pragma once

// Calls on a table with int64 keys, and with one int64 column if any.

#include <numeric>

#include "tests/engine/support/calls.h"

namespace hashery {

using Ids = std::vector<int64_t>;

inline Ids Sequence(int64_t first, int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

inline Call Insert(const Ids& keys) { return {Verb::kInsert, BytesOf(keys)}; }
inline Call Insert(const Ids& keys, const Ids& values, OnConflict rule = OnConflict::kKeep) {
  return {Verb::kInsert, BytesOf(keys), {{0, BytesOf(values)}}, rule};
}
inline Call Find(const Ids& keys) { return {Verb::kFind, BytesOf(keys)}; }
inline Call Erase(const Ids& keys) { return {Verb::kErase, BytesOf(keys)}; }

}  // namespace hashery
