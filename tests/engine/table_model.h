#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/engine/calls.h"

namespace hashery {

// What a table must do, said as plainly as possible: one element at a time, on a std::map.
class TableModel {
 public:
  explicit TableModel(TableSpec spec) : spec_(std::move(spec)) {}

  Outcome Apply(const Call& call);
  int64_t size() const { return std::ssize(entries_); }

 private:
  struct Entry {
    int64_t row;
    std::vector<std::string> values;
  };

  bool WouldOverflow(const std::vector<std::string>& keys) const;
  Entry Blank() const;
  void Insert(const Call& call, int64_t position, const std::string& key, Outcome& outcome);
  void Find(const std::string& key, Outcome& outcome) const;
  void Erase(const std::string& key, Outcome& outcome);

  TableSpec spec_;
  std::map<std::string, Entry> entries_;
  std::vector<int64_t> free_rows_;
  int64_t next_row_ = 0;
};

}  // namespace hashery
