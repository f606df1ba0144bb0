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
  int64_t candidates() const { return std::ssize(candidates_); }

 private:
  struct Entry {
    int64_t row = -1;
    std::vector<std::string> values;
    int64_t last_use = 0;
    int64_t last_write = 0;
    int64_t uses = 0;
  };
  struct Candidate {
    int64_t count = 0;
    int64_t last_named = 0;
  };

  Entry Blank() const;
  bool Admits(const Call& call, int64_t count) const;
  bool MakeRoom(const Call& call, const std::vector<std::string>& keys, Outcome& outcome);
  void Insert(const Call& call, int64_t position, const std::string& key, Outcome& outcome);
  void Age(int64_t named);
  void ForgetCandidates();
  int64_t TakeRow();
  Entry Find(const std::string& key);
  bool Erase(const std::string& key);

  TableSpec spec_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, Candidate> candidates_;
  std::vector<int64_t> free_rows_;
  int64_t end_row_ = 0;
  int64_t request_ = 0;
  int64_t seconds_ = 0;
  int64_t named_ = 0;
  int64_t named_in_period_ = 0;
};

}  // namespace hashery
