#pragma once

#include <optional>
#include <string>

#include "engine/core/session_info.h"

namespace hashery {

// The definition of any session. Each is a table, and a grid gives that table's rows a meaning.
struct SessionSpec {
  static SessionSpec Of(const TableSpec& table) { return {table}; }
  static SessionSpec Of(const GridSpec& grid) { return {grid.ToTable(), grid}; }

  TableSpec table;
  std::optional<GridSpec> grid;

  SessionKind kind() const { return grid ? SessionKind::kGrid : SessionKind::kTable; }
  absl::Status Validate() const { return grid ? grid->Validate() : table.Validate(); }

  bool HasSchemaOf(const SessionSpec& other) const {
    if (kind() != other.kind()) return false;
    return grid ? grid->HasSchemaOf(*other.grid) : table.HasSchemaOf(other.table);
  }

  std::string SchemaToString() const {
    return grid ? grid->SchemaToString() : table.SchemaToString();
  }

  SessionSpec WithIndex(IndexKind index) const {
    SessionSpec changed = *this;
    changed.table.index = index;
    if (grid) changed.grid->index = index;
    return changed;
  }
};

}  // namespace hashery
