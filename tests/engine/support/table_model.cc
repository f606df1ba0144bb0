#include "tests/engine/support/table_model.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "engine/core/internal/float16.h"

namespace hashery {
namespace {

template <typename T>
T Reduced(OnConflict rule, T stored, T given) {
  if constexpr (std::is_class_v<T>) {
    return T::From(Reduced(rule, stored.ToFloat(), given.ToFloat()));
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(stored) || std::isnan(given)) return NAN;
    if (rule == OnConflict::kAdd) return std::isnan(stored + given) ? NAN : stored + given;
    const bool lower =
        std::pair(given, !std::signbit(given)) < std::pair(stored, !std::signbit(stored));
    return lower == (rule == OnConflict::kMin) ? given : stored;
  } else {
    if (rule == OnConflict::kAdd)
      return static_cast<T>(static_cast<uint64_t>(stored) + static_cast<uint64_t>(given));
    return rule == OnConflict::kMin ? std::min(stored, given) : std::max(stored, given);
  }
}

template <typename T>
void ReduceAs(OnConflict rule, std::string& stored, const std::string& given) {
  for (size_t at = 0; at < stored.size(); at += sizeof(T)) {
    T a;
    T b;
    std::memcpy(&a, &stored[at], sizeof(T));
    std::memcpy(&b, &given[at], sizeof(T));
    a = Reduced(rule, a, b);
    std::memcpy(&stored[at], &a, sizeof(T));
  }
}

// In the order of DType.
constexpr std::array kReducers = {ReduceAs<bool>,     ReduceAs<int8_t>,   ReduceAs<int16_t>,
                                  ReduceAs<int32_t>,  ReduceAs<int64_t>,  ReduceAs<uint8_t>,
                                  ReduceAs<uint16_t>, ReduceAs<uint32_t>, ReduceAs<uint64_t>,
                                  ReduceAs<Float16>,  ReduceAs<Bfloat16>, ReduceAs<float>,
                                  ReduceAs<double>};

}  // namespace

Outcome TableModel::Apply(const Call& call) {
  std::vector<std::string> keys;
  for (size_t at = 0; at < call.keys.size(); at += spec_.key.bytes()) {
    keys.push_back(call.keys.substr(at, spec_.key.bytes()));
  }
  ++request_;
  Outcome outcome;
  if (call.returns) outcome.evicted.resize(2 + spec_.columns.size());
  if (call.verb == Verb::kInsert && call.on_missing != OnMissing::kSkip &&
      !MakeRoom(call, keys, outcome)) {
    return {absl::StatusCode::kResourceExhausted};
  }
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    if (call.verb == Verb::kInsert) Insert(call, i, keys[i], outcome);
    if (call.verb == Verb::kErase) outcome.changed.push_back(Erase(keys[i]) ? 1 : 0);
  }
  if (call.verb == Verb::kInsert) Age(std::ssize(keys));
  ForgetCandidates();
  if (call.verb == Verb::kErase) return outcome;

  if (call.verb == Verb::kFind || call.returns) outcome.columns.resize(spec_.columns.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const bool has_waited = call.verb == Verb::kInsert && outcome.rows[i] < 0;
    const Entry entry = has_waited ? Blank() : Find(keys[i]);
    if (call.verb == Verb::kFind) outcome.rows.push_back(entry.row);
    for (size_t k = 0; k < outcome.columns.size(); ++k) outcome.columns[k] += entry.values[k];
  }
  return outcome;
}

bool TableModel::Admits(const Call& call, int64_t count) const {
  return call.on_missing == OnMissing::kAdmit || count >= spec_.admit_after;
}

bool TableModel::MakeRoom(const Call& call, const std::vector<std::string>& keys,
                          Outcome& outcome) {
  if (spec_.max_rows == 0) return true;
  std::map<std::string, int64_t> named;
  for (const std::string& key : keys) ++named[key];
  std::erase_if(named, [&](const auto& each) {
    const auto& [key, count] = each;
    const int64_t earlier = candidates_.contains(key) ? candidates_.at(key).count : 0;
    return !entries_.contains(key) && !Admits(call, earlier + count);
  });
  std::map<std::tuple<int64_t, int64_t, int64_t>, std::string> others;
  for (const auto& [key, entry] : entries_) {
    const int64_t uses = spec_.evict_by == EvictBy::kFrequency ? entry.uses : 0;
    if (!named.contains(key)) others[{uses, entry.last_use, entry.row}] = key;
  }
  int64_t excess = std::ssize(named) + std::ssize(others) - spec_.max_rows;
  if (excess > (spec_.when_full == WhenFull::kEvict ? std::ssize(others) : 0)) return false;
  for (auto oldest = others.begin(); excess > 0; --excess, ++oldest) {
    const std::string& key = oldest->second;
    if (!outcome.evicted.empty()) {
      const Entry& entry = entries_.at(key);
      outcome.evicted[0] += BytesOf(std::vector{entry.row});
      outcome.evicted[1] += key;
      for (size_t k = 0; k < entry.values.size(); ++k) outcome.evicted[2 + k] += entry.values[k];
    }
    Erase(key);
  }
  return true;
}

TableModel::Entry TableModel::Blank() const {
  Entry entry;
  for (const ColumnSpec& column : spec_.columns) {
    const auto* constant = std::get_if<Tensor>(&column.default_value);
    std::string& value = entry.values.emplace_back();
    while (constant != nullptr && std::ssize(value) < column.type.bytes()) value += constant->data;
    value.resize(column.type.bytes());
  }
  return entry;
}

void TableModel::Insert(const Call& call, int64_t position, const std::string& key,
                        Outcome& outcome) {
  bool inserted = false;
  if (call.on_missing != OnMissing::kSkip && !entries_.contains(key)) {
    Candidate& candidate = candidates_[key];
    candidate.last_named = ++named_;
    inserted = Admits(call, ++candidate.count);
  }
  if (inserted) {
    candidates_.erase(key);
    (entries_[key] = Blank()).row = TakeRow();
    entries_[key].uses = spec_.admit_after - 1;
  }
  outcome.changed.push_back(inserted ? 1 : 0);
  outcome.rows.push_back(entries_.contains(key) ? entries_[key].row : -1);
  if (!entries_.contains(key)) return;

  Entry& entry = entries_[key];
  ++entry.uses;
  entry.last_use = request_;
  entry.last_write = seconds_;
  for (const auto& [column, values] : call.columns) {
    std::string& stored = entry.values[column];
    const std::string given = values.substr(position * stored.size(), stored.size());
    if (inserted || call.on_conflict == OnConflict::kReplace) {
      stored = given;
    } else if (call.on_conflict != OnConflict::kKeep) {
      kReducers.at(static_cast<int>(spec_.columns[column].type.dtype) - 1)(call.on_conflict, stored,
                                                                           given);
    }
  }
}

void TableModel::Age(int64_t named) {
  if (spec_.evict_by != EvictBy::kFrequency) return;
  named_in_period_ += named;
  if (named_in_period_ < 10 * spec_.max_rows) return;
  named_in_period_ = 0;
  for (auto& [key, entry] : entries_) entry.uses /= 2;
}

void TableModel::ForgetCandidates() {
  const int64_t limit = spec_.max_candidates;
  if (limit == 0 || candidates() <= limit) return;
  std::map<int64_t, std::string> by_age;
  for (const auto& [key, candidate] : candidates_) by_age[candidate.last_named] = key;
  for (auto oldest = by_age.begin(); candidates() > limit - limit / 4; ++oldest) {
    candidates_.erase(oldest->second);
  }
}

int64_t TableModel::TakeRow() {
  if (free_rows_.empty()) return end_row_++;
  const int64_t row = free_rows_.back();
  free_rows_.pop_back();
  return row;
}

TableModel::Entry TableModel::Find(const std::string& key) {
  const auto place = entries_.find(key);
  if (place == entries_.end()) return Blank();
  if (spec_.evict_by == EvictBy::kRecency) place->second.last_use = request_;
  return place->second;
}

bool TableModel::Erase(const std::string& key) {
  candidates_.erase(key);
  const auto removed = entries_.extract(key);
  if (removed && spec_.reuse_rows) free_rows_.push_back(removed.mapped().row);
  return !removed.empty();
}

void TableModel::Shrink() {
  while (std::erase(free_rows_, end_row_ - 1) > 0) --end_row_;
}

void TableModel::Wait(int64_t seconds) {
  seconds_ += seconds;
  if (spec_.ttl_seconds == 0) return;
  std::map<int64_t, std::string> expired;
  for (const auto& [key, entry] : entries_) {
    if (static_cast<double>(seconds_ - entry.last_write) >= spec_.ttl_seconds)
      expired[entry.row] = key;
  }
  for (const auto& [row, key] : expired) Erase(key);
}

}  // namespace hashery
