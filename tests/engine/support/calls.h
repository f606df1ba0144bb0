#pragma once

// Table calls and their outcomes as plain bytes, so that the model, a table and a runtime can be
// given the same ones.

#include <array>
#include <cstdint>
#include <map>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include "tests/engine/support/table_request.h"

namespace hashery {

inline constexpr std::array kIndexes = {IndexKind::kLinear, IndexKind::kCuckoo, IndexKind::kSlab};

struct Call {
  Verb verb;
  std::string keys;
  std::map<int, std::string> columns;
  OnConflict on_conflict = OnConflict::kKeep;
  OnMissing on_missing = OnMissing::kInsert;
  bool returns = false;  // Whether an insert returns every column and the evicted rows.
};

struct Outcome {
  absl::StatusCode code = absl::StatusCode::kOk;
  std::vector<int64_t> rows;
  std::vector<uint8_t> changed;
  std::vector<std::string> columns;
  std::vector<std::string> evicted;  // Rows, keys, and then each column.

  bool operator==(const Outcome&) const = default;
};

void PrintTo(const Outcome& outcome, std::ostream* out);

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The request points into `call`.
TableRequest RequestFor(const std::string& name, const TableSpec& spec, const Call& call);
Outcome OutcomeOf(const absl::StatusOr<TableResult>& result);

// Seeded calls that mix new, present, repeated and hot keys, in batches of very different sizes.
class RandomCalls {
 public:
  RandomCalls(TableSpec spec, uint64_t seed, int64_t distinct_keys, int64_t longest_batch);

  Call Next();
  Call Next(Verb verb);
  Call FindEverything() const;

 private:
  int64_t Below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  std::string Values(const TensorType& type);

  const TableSpec spec_;
  const int64_t longest_batch_;
  std::mt19937_64 random_;
  std::vector<std::string> keys_;
};

}  // namespace hashery
