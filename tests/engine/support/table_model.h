#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/engine/support/calls.h"

namespace hashery {

// What a table must do, said as plainly as possible: one element at a time, on a std::map. Its
// defaults are constants.
class TableModel {
 public:
  explicit TableModel(TableSpec spec) : spec_(std::move(spec)) {}

  Outcome Apply(const Call& call);
  void Shrink();
  // Moves the clock on, and erases the keys whose time to live has run out.
  void Wait(int64_t seconds);

  int64_t size() const { return std::ssize(entries_); }
  int64_t end_row() const { return end_row_; }

 private:
  struct Entry {
    int64_t row = -1;
    std::vector<std::string> values;
    int64_t last_use = 0;
    int64_t last_write = 0;
  };

  Entry Blank() const;
  bool MakeRoom(const std::vector<std::string>& keys, Outcome& outcome);
  void Insert(const Call& call, int64_t position, const std::string& key, Outcome& outcome);
  int64_t TakeRow();
  Entry Find(const std::string& key);
  bool Erase(const std::string& key);

  TableSpec spec_;
  std::map<std::string, Entry> entries_;
  std::vector<int64_t> free_rows_;
  int64_t end_row_ = 0;
  int64_t request_ = 0;
  int64_t seconds_ = 0;
};

}  // namespace hashery
