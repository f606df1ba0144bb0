#pragma once

// The steps of admission.h, in the order in which they run.

#include <cstdint>

#include "engine/device/parts.h"
#include "engine/index/occurrences.h"
#include "engine/index/row_views.h"
#include "engine/table/batch_rows.h"
#include "engine/table/counts/candidate_steps.h"

namespace hashery::admission_steps {

// A scan's sum before one table's elements, and after them. It may have a count in each half.
struct SumRange {
  uint64_t first;
  uint64_t end;

  HASHERY_HOST_DEVICE void Note(int64_t i, int64_t count, uint64_t before, uint64_t own) {
    if (i == 0) first = before;
    if (i + 1 == count) end = before + own;
  }
};

// What steps tell the host about one table.
struct Report {
  SumRange absent;
  SumRange admitted_and_changed;
  SumRange gained_and_lost;
};

// Lists the positions of the elements that have no row. Later steps have only those for elements.
struct ListAbsent {
  struct Part {
    BatchRows rows;  // If null, no element has a row.
    int64_t count;
    Report* report;
  };

  Parts<Part> parts;
  uint32_t* positions;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t element) const {
    const auto [part, i] = parts[element];
    return part.rows.data() == nullptr || part.rows[i] == kNoRow ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t element, uint64_t before, uint64_t own) const {
    const auto [part, i] = parts[element];
    if (own != 0) positions[before] = static_cast<uint32_t>(i);
    part.report->absent.Note(i, part.count, before, own);
  }
};

struct AbsentPart {
  Keys keys;
  candidate_steps::View candidates;
  uint32_t admit_after;
  uint32_t count;
  Report* report;
};

inline constexpr int64_t kCellsPerKey = 2;

// Labels each element with the cell of a scratch hash table in which its key's elements meet. The
// cells of the tables come in order, so sorting by label leaves each table's elements in its range.
struct LabelByKey {
  Parts<AbsentPart> parts;
  const uint32_t* positions;
  uint32_t* cells;
  uint64_t seed;
  uint32_t* labels;
  uint32_t* elements;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    const auto first_cell = static_cast<uint32_t>(kCellsPerKey * (element - i));
    const occurrences::Cells own{cells + first_cell,
                                 static_cast<uint32_t>(kCellsPerKey * part.count)};
    labels[element] =
        first_cell + occurrences::Enter{own, part.keys, seed}.FindCell(positions[element]);
    elements[element] = static_cast<uint32_t>(element);
  }
};

struct Verdict {
  static constexpr uint32_t kWaits = UINT32_MAX;
  enum class Change : uint8_t { kNone, kGained, kRaised, kLost };

  // The element that gives the key its row: this one or an earlier one, or else kWaits.
  uint32_t admitter;
  // Only a key's last element changes its count.
  uint16_t count;
  Change change;
};

// Runs over the sorted elements, where each one's place in its run says how often the request has
// named its key so far.
struct Judge {
  Parts<AbsentPart> parts;
  const uint32_t* positions;
  const uint32_t* labels;
  const uint32_t* elements;
  Verdict* verdicts;

  HASHERY_HOST_DEVICE void operator()(int64_t at) const {
    const auto [part, i] = parts[at];
    const int64_t earlier =
        Gallop(i, [&](int64_t distance) { return labels[at - distance] == labels[at]; });
    const int64_t known = part.candidates.CountOf(part.keys, positions[elements[at]]);
    const int64_t must_wait = known < part.admit_after ? part.admit_after - 1 - known : 0;
    const bool waits = earlier < must_wait;
    Verdict verdict{waits ? Verdict::kWaits : elements[at - earlier + must_wait],
                    static_cast<uint16_t>(waits ? known + earlier + 1 : 0), Verdict::Change::kNone};
    if (i + 1 == part.count || labels[at + 1] != labels[at]) {
      if (waits) verdict.change = known > 0 ? Verdict::Change::kRaised : Verdict::Change::kGained;
      if (!waits && known > 0) verdict.change = Verdict::Change::kLost;
    }
    verdicts[elements[at]] = verdict;
  }
};

// Lists the admitted keys and the changed counts, both in the request's order.
struct ListVerdicts {
  Parts<AbsentPart> parts;
  const uint32_t* positions;
  const Verdict* verdicts;
  uint32_t* admitted;
  uint32_t* ranks;  // For each element that admits its key, its place in `admitted`.
  uint32_t* changed;
  uint32_t* counts;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t element) const {
    const Verdict verdict = verdicts[element];
    return (verdict.admitter == element ? uint64_t{1} << 32 : 0) +
           (verdict.change != Verdict::Change::kNone ? 1 : 0);
  }
  HASHERY_HOST_DEVICE void Emit(int64_t element, uint64_t before, uint64_t own) const {
    if (own >> 32 != 0) {
      admitted[before >> 32] = positions[element];
      ranks[element] = static_cast<uint32_t>(before >> 32);
    }
    if ((own & 1) != 0) {
      changed[before & UINT32_MAX] = positions[element];
      counts[before & UINT32_MAX] = verdicts[element].count;
    }
    const auto [part, i] = parts[element];
    part.report->admitted_and_changed.Note(i, part.count, before, own);
  }
};

struct CountGainsAndLosses {
  Parts<AbsentPart> parts;
  const Verdict* verdicts;

  HASHERY_HOST_DEVICE uint64_t Count(int64_t element) const {
    const Verdict::Change change = verdicts[element].change;
    if (change == Verdict::Change::kGained) return uint64_t{1} << 32;
    return change == Verdict::Change::kLost ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t element, uint64_t before, uint64_t own) const {
    const auto [part, i] = parts[element];
    part.report->gained_and_lost.Note(i, part.count, before, own);
  }
};

// Gives each admitted key's row to the element that admits it, and to the later ones.
template <typename Row>
struct GiveRows {
  struct Part {
    RowSequence new_rows;
    uint32_t first_element;
    uint32_t first_rank;
    Row* rows;
    bool* inserted;  // May be null.
  };

  Parts<Part> parts;
  const uint32_t* positions;
  const Verdict* verdicts;
  const uint32_t* ranks;

  HASHERY_HOST_DEVICE void operator()(int64_t at) const {
    const auto [part, i] = parts[at];
    const int64_t element = part.first_element + i;
    const uint32_t admitter = verdicts[element].admitter;
    if (admitter == Verdict::kWaits) return;
    part.rows[positions[element]] =
        static_cast<Row>(part.new_rows[ranks[admitter] - part.first_rank]);
    if (part.inserted != nullptr) part.inserted[positions[element]] = admitter == element;
  }
};

}  // namespace hashery::admission_steps
