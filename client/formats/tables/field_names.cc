#include "client/formats/tables/field_names.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/formats/arrays/values.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

constexpr std::array<absl::string_view, 6> kKeyNames = {"_key", "_keys", "key",
                                                        "keys", "id",    "ids"};

// What UnusedName can make of "key" or "row", in order of preference. Arrays are named in the
// plural, and CSV fields in the singular.
std::vector<std::string> OwnNames(absl::string_view noun, FieldKind kind) {
  std::vector<std::string> names;
  for (const bool plural : {kind == FieldKind::kValue, kind != FieldKind::kValue}) {
    for (int marks = kMaxColumns; marks >= 0; --marks) {
      names.push_back(absl::StrCat(std::string(marks, '_'), noun, plural ? "s" : ""));
    }
  }
  return names;
}

// The 3 of "name[3]", "name_3", "name.3" or "name3".
std::optional<int> ElementNumber(absl::string_view field, absl::string_view name) {
  if (!absl::StartsWithIgnoreCase(field, name)) return std::nullopt;
  field.remove_prefix(name.size());
  if (absl::ConsumePrefix(&field, "[")) {
    absl::ConsumeSuffix(&field, "]");
  } else if (field.find_first_of("_.- ") == 0) {
    field.remove_prefix(1);
  }
  int number = 0;
  if (!absl::SimpleAtoi(field, &number) || !absl::ascii_isdigit(field[0])) return std::nullopt;
  return number;
}

// People type "Click count" for click_count.
bool IsSameName(absl::string_view field, absl::string_view name) {
  const auto fold = [](char c) { return c == ' ' || c == '-' ? '_' : absl::ascii_tolower(c); };
  return std::ranges::equal(field, name, {}, fold, fold);
}

// A file's fields, each of which can be taken once. Those with no name are never offered.
class FieldPool {
 public:
  FieldPool(const std::vector<std::string>& names, FieldKind kind) : names_(names), kind_(kind) {
    for (int i = 0; i < std::ssize(names); ++i) {
      if (!names[i].empty()) free_.push_back(i);
    }
  }

  // Each of these gives no fields if the file has none of that name.
  absl::StatusOr<Fields> TakeExact(absl::string_view name) {
    return TakeOne(name, [&](int field) { return names_[field] == name; });
  }
  absl::StatusOr<Fields> Take(absl::string_view name, const TensorType& type) {
    HASHERY_ASSIGN_OR_RETURN(Fields fields, TakeExact(name));
    if (!fields.empty()) return fields;
    HASHERY_ASSIGN_OR_RETURN(
        fields, TakeOne(name, [&](int field) { return IsSameName(names_[field], name); }));
    if (!fields.empty() || type.shape.empty() || kind_ == FieldKind::kValue) return fields;
    return TakeElements(name, type.elements());
  }

  // The fields as the writers name them: "name", or "name[0]", "name[1]" and so on in a run.
  absl::StatusOr<Fields> TakeAsWritten(const ColumnSpec& column) {
    HASHERY_ASSIGN_OR_RETURN(Fields fields, TakeExact(column.name));
    if (!fields.empty() || kind_ == FieldKind::kValue) return fields;
    const std::string prefix = column.name + "[";
    const auto matches = [&](int field) { return absl::StartsWith(names_[field], prefix); };
    std::copy_if(free_.begin(), free_.end(), std::back_inserter(fields), matches);
    if (column.type.shape.empty() || std::ssize(fields) != column.type.elements()) return Fields();
    for (int i = 0; i < std::ssize(fields); ++i) {
      if (ElementNumber(names_[fields[i]], column.name) != i) return Fields();
    }
    std::erase_if(free_, matches);
    return fields;
  }
  absl::StatusOr<Fields> TakeFirstOf(const std::vector<std::string>& names,
                                     const TensorType& type) {
    for (const std::string& name : names) {
      HASHERY_ASSIGN_OR_RETURN(Fields fields, Take(name, type));
      if (!fields.empty()) return fields;
    }
    return Fields();
  }

  Fields TakeRest() { return std::exchange(free_, {}); }
  std::vector<std::string> FreeNames() const {
    std::vector<std::string> names;
    for (const int field : free_) names.push_back(names_[field]);
    return names;
  }

 private:
  template <typename Predicate>
  absl::StatusOr<Fields> TakeOne(absl::string_view name, Predicate matches) {
    Fields fields;
    std::copy_if(free_.begin(), free_.end(), std::back_inserter(fields), matches);
    if (fields.size() > 1) return InvalidArgument(ColumnField(name), " appears more than once");
    std::erase_if(free_, matches);
    return fields;
  }

  absl::StatusOr<Fields> TakeElements(absl::string_view name, int64_t count) {
    std::multimap<int, int> by_number;
    for (const int field : free_) {
      if (const auto number = ElementNumber(names_[field], name)) by_number.emplace(*number, field);
    }
    Fields fields;
    if (by_number.empty()) return fields;
    int expected = std::min(by_number.begin()->first, 1);
    for (const auto& [number, field] : by_number) {
      if (number == expected++) fields.push_back(field);
    }
    if (fields.size() != by_number.size() || std::ssize(fields) != count) {
      return InvalidArgument(ColumnField(name), ": got ", by_number.size(), " fields, numbered ",
                             by_number.begin()->first, " to ", by_number.rbegin()->first,
                             ", expected ", count, ", numbered 0 to ", count - 1);
    }
    std::erase_if(free_, [&](int field) { return ElementNumber(names_[field], name).has_value(); });
    return fields;
  }

  const std::vector<std::string>& names_;
  FieldKind kind_;
  Fields free_;
};

// A string, or its hash, is never spread over several.
TensorType KeyInFields(const TableSpec& table) {
  return table.string_keys ? TensorType() : table.key;
}

absl::StatusOr<Fields> TakeNamedKey(FieldPool pool, const std::string& key_column,
                                    const TensorType& key, FieldKind kind) {
  const std::string known = ListNames(pool.FreeNames());
  HASHERY_ASSIGN_OR_RETURN(Fields fields, pool.Take(key_column, key));
  if (!fields.empty()) return fields;
  for (const absl::string_view name : absl::StrSplit(key_column, ',')) {
    HASHERY_ASSIGN_OR_RETURN(const Fields part, pool.Take(name, TensorType()));
    if (part.empty()) return InvalidArgument("it has no ", ColumnField(name), ", only ", known);
    fields.push_back(part.front());
  }
  if (std::ssize(fields) != (kind == FieldKind::kValue ? 1 : key.elements())) {
    return InvalidArgument("--key-column: got ", fields.size(), " names, which cannot hold a key ",
                           "of ", key.ToString());
  }
  return fields;
}

absl::StatusOr<Fields> TakeKeyByUsualName(FieldPool& pool, const TensorType& key, FieldKind kind) {
  std::vector<std::string> names = OwnNames("key", kind);
  names.insert(names.end(), {"id", "ids"});
  return pool.TakeFirstOf(names, key);
}

bool RestFitsKey(const FieldPool& pool, const TensorType& key, FieldKind kind) {
  const int64_t count = std::ssize(pool.FreeNames());
  return count == 1 || (kind == FieldKind::kElementOrValue && count == key.elements());
}

absl::StatusOr<Fields> TakeRestAsKey(FieldPool& pool, const TableSpec& table, FieldKind kind) {
  const TensorType key = KeyInFields(table);
  if (RestFitsKey(pool, key, kind)) return pool.TakeRest();
  const std::vector<std::string> rest = pool.FreeNames();
  if (rest.empty()) return InvalidArgument("it has no column for the key; name one \"key\"");
  return InvalidArgument("cannot tell which of ", ListNames(rest), " holds the ",
                         table.string_keys ? "string" : key.ToString(),
                         " key; choose with --key-column");
}

// pandas names a vector's values by their numbers alone, as in "id,0,1".
void TakeNumberedFields(const std::vector<std::string>& names, const ColumnSpec& column,
                        FieldMap& map, Fields& values) {
  const size_t first = names[map.key.front()] == "0" ? map.key.size() : 0;
  const auto is_numbered = [&names](int field) { return absl::ascii_isdigit(names[field][0]); };
  Fields numbered;
  for (const int field : map.extra) {
    if (!is_numbered(field)) continue;
    if (names[field] != absl::StrCat(first + numbered.size())) return;
    numbered.push_back(field);
  }
  if (std::ssize(numbered) != column.type.elements()) return;
  values = numbered;
  std::erase_if(map.extra, is_numbered);
  map.notes.push_back(absl::StrCat("took the numbered fields for ", ColumnField(column.name)));
}

std::vector<std::string> NamesOf(const Fields& fields, const std::vector<std::string>& names) {
  std::vector<std::string> chosen;
  for (const int field : fields) chosen.push_back(names[field]);
  return chosen;
}

}  // namespace

absl::StatusOr<FieldMap> MapFields(const std::vector<std::string>& names, FieldKind kind,
                                   const TableSpec& table, const RecordOptions& options) {
  const TensorType key = KeyInFields(table);
  FieldPool pool(names, kind);
  FieldMap map;
  if (!options.key_column.empty()) {
    // From a copy of the pool, since a field that is named as the key may also fill a column.
    HASHERY_ASSIGN_OR_RETURN(map.key, TakeNamedKey(pool, options.key_column, key, kind));
  }
  // Exact names go first, so that a column "f" cannot take the field of a column "f1" or "F".
  for (const ColumnSpec& column : table.columns) {
    HASHERY_ASSIGN_OR_RETURN(map.columns.emplace_back(), pool.TakeAsWritten(column));
  }
  std::vector<std::string> absent;
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (!map.columns[i].empty()) continue;
    const ColumnSpec& column = table.columns[i];
    HASHERY_ASSIGN_OR_RETURN(map.columns[i], pool.Take(column.name, column.type));
    if (map.columns[i].empty()) absent.push_back(column.name);
  }
  if (map.key.empty()) {
    HASHERY_ASSIGN_OR_RETURN(map.key, TakeKeyByUsualName(pool, key, kind));
  }
  // A field named "row" may also be part of the key, as in "row,col".
  const bool rest_is_key =
      map.key.empty() && pool.FreeNames().size() > 1 && RestFitsKey(pool, key, kind);
  if (options.rows != RowField::kNone && !rest_is_key) {
    HASHERY_ASSIGN_OR_RETURN(map.rows, pool.TakeFirstOf(OwnNames("row", kind), TensorType()));
    std::erase_if(map.rows, [&](int field) {
      return options.rows == RowField::kSkip || std::ranges::count(map.key, field) > 0;
    });
  }
  if (map.key.empty()) {
    HASHERY_ASSIGN_OR_RETURN(map.key, TakeRestAsKey(pool, table, kind));
  }
  if (options.keys_only) {
    map.columns.assign(table.columns.size(), {});
    return map;
  }

  map.extra = pool.TakeRest();
  std::erase_if(map.extra, [&map](int field) { return std::ranges::count(map.key, field) > 0; });
  if (absent.size() == 1 && kind == FieldKind::kElementOrValue) {
    const auto values = std::ranges::find(map.columns, Fields());
    TakeNumberedFields(names, table.columns[values - map.columns.begin()], map, *values);
    if (!values->empty()) absent.clear();
  }
  if (!map.extra.empty()) {
    map.notes.push_back(
        absl::StrCat("ignored ", ListNames(NamesOf(map.extra, names)), ": not in the table"));
  }
  if (!absent.empty()) {
    map.notes.push_back(
        absl::StrCat("no values for ", ListNames(absent), ": new rows hold the default"));
  }
  return map;
}

absl::Status CheckNoColumnIsMisnamed(const std::vector<std::string>& names, const FieldMap& map,
                                     const TableSpec& table,
                                     const std::function<int64_t(int)>& numbers_in) {
  Fields singles, lists;
  for (const int field : map.extra) {
    if (const int64_t count = numbers_in(field)) (count == 1 ? singles : lists).push_back(field);
  }
  const bool are_numbered = std::ranges::all_of(singles, [&names](int field) {
    return absl::ascii_isdigit(names[field].back()) || names[field].back() == ']';
  });
  for (size_t i = 0; i < table.columns.size(); ++i) {
    if (!map.columns[i].empty()) continue;
    const ColumnSpec& column = table.columns[i];
    const int64_t elements = column.type.elements();
    Fields suspects = elements > 1 ? lists : Fields();
    if (suspects.empty() && (std::ssize(singles) >= elements || are_numbered)) suspects = singles;
    if (suspects.empty()) continue;
    return InvalidArgument("it has no values for ", ColumnField(column.name),
                           ", and the table has ", "no column for ",
                           ListNames(NamesOf(suspects, names)),
                           "; give them the same name, or pass --ignore-extra-fields if new rows ",
                           "are to hold the default");
  }
  return absl::OkStatus();
}

std::string UnusedName(std::string name, const TableSpec& table) {
  while (table.FindColumn(name).ok()) name = absl::StrCat("_", name);
  return name;
}

bool IsExpectedName(absl::string_view name, const TableSpec& table, const RecordOptions& options) {
  const auto matches = [&](absl::string_view expected) {
    return !expected.empty() && (IsSameName(name, expected) || ElementNumber(name, expected));
  };
  const std::vector<absl::string_view> parts = absl::StrSplit(options.key_column, ',');
  return std::ranges::any_of(kKeyNames, matches) || std::ranges::any_of(parts, matches) ||
         std::ranges::any_of(table.columns, matches, &ColumnSpec::name);
}

}  // namespace hashery::formats
