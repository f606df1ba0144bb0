#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace hashery {

// Which of a table's columns a call returns: {"a", "b"}, a vector of names, {} for none, or All(),
// which leaves out optimizer state.
//
// The constructors are templates so that braces never reach std::string's own, which would take
// {"a", "b"} for a pair of iterators.
// NOLINTBEGIN(google-explicit-constructor)
class ColumnSelection {
 public:
  class Entry {
   public:
    template <typename Text>
      requires std::constructible_from<std::string, const Text&>
    Entry(const Text& name) : name_(name) {}

   private:
    friend class ColumnSelection;
    std::string name_;
  };

  ColumnSelection() = default;
  ColumnSelection(std::initializer_list<Entry> names) {
    for (const Entry& entry : names) names_.push_back(entry.name_);
  }
  template <std::same_as<std::vector<std::string>> Names>
  ColumnSelection(Names names) : names_(std::move(names)) {}

  static ColumnSelection None() { return {}; }
  static ColumnSelection All() {
    ColumnSelection all;
    all.is_all_ = true;
    return all;
  }

  bool is_all() const { return is_all_; }
  // Empty for All().
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
  bool is_all_ = false;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace hashery
