#include "tests/engine/table_model.h"

#include <set>

namespace hashery {

Outcome TableModel::Apply(const Call& call) {
  std::vector<std::string> keys;
  for (size_t at = 0; at < call.keys.size(); at += spec_.key.bytes()) {
    keys.push_back(call.keys.substr(at, spec_.key.bytes()));
  }
  if (call.verb == Verb::kInsert && WouldOverflow(keys)) {
    return {absl::StatusCode::kResourceExhausted};
  }

  Outcome outcome;
  if (call.verb == Verb::kFind) outcome.columns.resize(spec_.columns.size());
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    if (call.verb == Verb::kInsert) Insert(call, i, keys[i], outcome);
    if (call.verb == Verb::kFind) Find(keys[i], outcome);
    if (call.verb == Verb::kErase) Erase(keys[i], outcome);
  }
  return outcome;
}

bool TableModel::WouldOverflow(const std::vector<std::string>& keys) const {
  if (spec_.max_rows == 0) return false;
  std::set<std::string> added;
  for (const std::string& key : keys) {
    if (!entries_.contains(key)) added.insert(key);
  }
  return size() + std::ssize(added) > spec_.max_rows;
}

TableModel::Entry TableModel::Blank() const {
  Entry entry{.row = -1};
  for (const ColumnSpec& column : spec_.columns) entry.values.emplace_back(column.type.bytes(), 0);
  return entry;
}

void TableModel::Insert(const Call& call, int64_t position, const std::string& key,
                        Outcome& outcome) {
  const auto [place, inserted] = entries_.try_emplace(key, Blank());
  Entry& entry = place->second;
  if (inserted && free_rows_.empty()) {
    entry.row = next_row_++;
  } else if (inserted) {
    entry.row = free_rows_.back();
    free_rows_.pop_back();
  }
  if (inserted || call.on_conflict == OnConflict::kReplace) {
    for (const auto& [column, values] : call.columns) {
      const size_t bytes = entry.values[column].size();
      entry.values[column] = values.substr(position * bytes, bytes);
    }
  }
  outcome.rows.push_back(entry.row);
  outcome.changed.push_back(inserted ? 1 : 0);
}

void TableModel::Find(const std::string& key, Outcome& outcome) const {
  const auto place = entries_.find(key);
  const Entry entry = place == entries_.end() ? Blank() : place->second;
  outcome.rows.push_back(entry.row);
  for (size_t column = 0; column < entry.values.size(); ++column) {
    outcome.columns[column] += entry.values[column];
  }
}

void TableModel::Erase(const std::string& key, Outcome& outcome) {
  const auto removed = entries_.extract(key);
  if (removed) free_rows_.push_back(removed.mapped().row);
  outcome.changed.push_back(removed ? 1 : 0);
}

}  // namespace hashery
