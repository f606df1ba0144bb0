#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/core/table_spec.h"

namespace hashery {

// One fact about a table's past that its rows do not show.
struct ChangeNote {
  // The numbers are stored.
  enum class Kind : uint8_t {
    kErased = 1,   // The write of this version erased the keys in `subject`.
    kForgotten,    // Nobody can be told what has changed since a version before this one.
    kColumnAdded,  // The write of this version added the column that `subject` names.
    kCopied,       // At this version, the table equals its source at the version in `subject`.
  };

  Kind kind;
  int64_t version;
  std::span<const std::byte> subject;
};

// A table's notes, in host memory. Together with the version in which each row was last written,
// they tell what has changed since any version from oldest_version() on.
//
// The erased keys get as much memory as the table's own keys take, within the two limits below.
// Past that the oldest are forgotten: a reader who is so far behind may as well read the table.
class ChangeHistory {
 public:
  static constexpr int64_t kLeastBytes = int64_t{4} << 20;
  static constexpr int64_t kMostBytes = int64_t{256} << 20;

  using SharedBytes = std::shared_ptr<const std::string>;
  // A place in the erased keys: after `offset` of those that the write of `version` erased.
  struct Place {
    int64_t version = 0;
    int64_t offset = 0;
  };

  explicit ChangeHistory(int64_t key_bytes = 1) : key_bytes_(key_bytes) {}

  static absl::Status ValidateSourceVersion(const std::string& text);

  // Refuses a note that this table could not have had. `end_row` is the table's.
  absl::Status Add(const ChangeNote& note, int64_t end_row);
  // Drops the notes on other columns.
  void KeepColumns(const std::vector<ColumnSpec>& columns);
  // Gives the notes that make an equal history, each with the owner of its subject, if it has one.
  void ForEachNote(absl::FunctionRef<void(const ChangeNote&, const SharedBytes&)> take) const;

  int64_t bytes() const { return bytes_; }
  int64_t oldest_version() const { return oldest_version_; }
  // 0 for a column that the table was created with.
  int64_t VersionThatAdded(const std::string& column) const;
  // Up to `most` keys from `place` on, which it moves past them, that were erased by
  // `last_version`. The place's version is above `last_version` once there are no more.
  std::string ReadErased(Place& place, int64_t last_version, int64_t most) const;

  bool is_copy() const { return source_version_ != nullptr; }
  // Null unless the table is a copy, and has had no other write by its own `version`.
  SharedBytes SourceVersionAt(int64_t version) const {
    return version == copied_at_ ? source_version_ : nullptr;
  }

 private:
  struct Erasure {
    int64_t version;
    SharedBytes keys;
  };

  absl::Status AddErased(const ChangeNote& note, int64_t end_row);
  void ForgetUpTo(int64_t version);

  int64_t key_bytes_;
  std::deque<Erasure> erasures_;  // Their versions rise.
  int64_t bytes_ = 0;
  int64_t oldest_version_ = 0;
  std::map<std::string, int64_t> added_columns_;
  SharedBytes source_version_;
  int64_t copied_at_ = 0;
};

}  // namespace hashery
