#pragma once

#include <optional>
#include <string>

#include "engine/core/session_info.h"

namespace hashery {

// The definition of any session. Each is a table, whose rows a grid or a map gives a meaning.
struct SessionSpec {
  static SessionSpec Of(const TableSpec& table) { return {table}; }
  static SessionSpec Of(const GridSpec& grid) { return {grid.ToTable(), grid}; }
  static SessionSpec Of(const OccupancySpec& map) { return {map.ToTable(), std::nullopt, map}; }

  TableSpec table;
  std::optional<GridSpec> grid;
  std::optional<OccupancySpec> occupancy;
  bool frozen = false;  // Only a table can be.

  SessionKind kind() const {
    if (occupancy) return SessionKind::kOccupancy;
    return grid ? SessionKind::kGrid : SessionKind::kTable;
  }

  absl::Status Validate() const {
    if (occupancy) return occupancy->Validate();
    return grid ? grid->Validate() : table.Validate();
  }

  bool HasSchemaOf(const SessionSpec& other) const {
    if (kind() != other.kind()) return false;
    if (occupancy && other.occupancy) return occupancy->HasSchemaOf(*other.occupancy);
    return grid ? grid->HasSchemaOf(*other.grid) : table.HasSchemaOf(other.table);
  }

  std::string SchemaToString() const {
    if (occupancy) return occupancy->SchemaToString();
    return grid ? grid->SchemaToString() : table.SchemaToString();
  }

  SessionSpec WithIndex(IndexKind index) const {
    SessionSpec changed = *this;
    changed.table.index = index;
    if (grid) changed.grid->index = index;
    if (occupancy) changed.occupancy->index = index;
    return changed;
  }
};

}  // namespace hashery
