#pragma once

// How a lookup inserts: it lists its distinct absent keys, fills their rows, adds those to the
// index, and looks for the keys again.

#include <cstdint>

#include "engine/device/warp.h"
#include "engine/embedding/key_steps.h"
#include "engine/index/occurrences.h"
#include "engine/table/defaults.h"

namespace hashery::embedding {

struct DistinctPart {
  Keys keys;
  const int32_t* rows;
  occurrences::Cells cells;
  Report* report;
};

// Equal keys meet in a scratch hash table, where the earliest stays.
struct MeetEqualKeys {
  Parts<DistinctPart> parts;
  uint64_t seed;
  uint32_t* cell_of;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    cell_of[element] = part.rows[i] == kNoRow
                           ? occurrences::Enter{part.cells, part.keys, seed}.FindCell(i)
                           : occurrences::Cells::kEmpty;
  }
};

// Lists the position of each key's first appearance.
struct ListDistinctKeys {
  Parts<DistinctPart> parts;
  const uint32_t* cell_of;
  uint32_t* positions;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t element) const {
    const uint32_t cell = cell_of[element];
    if (cell == occurrences::Cells::kEmpty) return 0;
    const auto [part, i] = parts[element];
    return part.cells.turns[cell] == i ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t element, uint64_t before, uint64_t own) const {
    const auto [part, i] = parts[element];
    if (own != 0) positions[before] = static_cast<uint32_t>(i);
    if (i == 0) part.report->first_distinct = static_cast<uint32_t>(before);
    if (i == part.cells.last_position) {
      part.report->end_distinct = static_cast<uint32_t>(before + own);
    }
  }
};

// A part is one column of one table, and an element is one of its new rows.
struct FillNewRows {
  struct Part {
    Keys keys;
    const uint32_t* positions;  // Of the new keys.
    RowSequence rows;
    table_steps::DefaultValue value;
    void* column;
    std::byte* stored_keys;  // Null for all but a table's first column.
  };

  Parts<Part> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const auto [part, rank] = parts[element];
    const int64_t row = part.rows[rank];
    const uint32_t position = part.positions[rank];
    if (part.stored_keys != nullptr && tile.thread == 0) {
      part.keys.CopyTo(position, part.stored_keys, row);
    }
    part.value.Write(part.column, row, part.keys, position, tile);
  }
};

struct IndexNewRows {
  Parts<linear::Add> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [add, rank] = parts[element];
    add(rank);
  }
};

struct CountPadding {
  const int32_t* rows;
  Report* report;

  HASHERY_HOST_DEVICE void operator()(int64_t i, bool active) const {
    const bool is_padding = active && rows[i] == kLeftOut;
    const uint32_t count = CountEqualInWarp(is_padding ? 1 : 0);
    if (is_padding && count > 0) AtomicAdd(&report->padding, count);
  }
};

// Looks again for the keys that were absent.
struct FindAddedRows {
  Parts<KeysPart> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    if (part.rows[i] != kNoRow) return;
    part.rows[i] = static_cast<int32_t>(part.index.RowOf(part.searched, i, part.stored));
  }
};

}  // namespace hashery::embedding
