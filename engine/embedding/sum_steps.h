#pragma once

// Summing each key's gradients. A term is one appearance of a key: its weight times its bag's
// gradient. A stable sort by row brings each key's terms together, in their original order, as a
// run. A short run is summed as its row is updated. A longer one is cut into groups of up to
// kGroupTerms terms, which other tiles sum first, so a hot key does not hold up the rest.
//
// The order of each sum depends only on the key's own terms: not on the device, on the key's row,
// or on the other keys and tables of the launch.

#include <array>
#include <cmath>
#include <cstdint>

#include "engine/device/tile.h"
#include "engine/embedding/key_steps.h"
#include "engine/embedding/vectors.h"

namespace hashery::embedding {

// Users' results depend on it.
inline constexpr uint32_t kGroupTerms = 128;
// The longest short run. No result depends on it, since a run of one group has that group's sum.
inline constexpr uint32_t kShortRunTerms = 32;
static_assert(kShortRunTerms <= kGroupTerms);

// The tables of a launch number their rows one after another, which makes them the keys of one
// sort.
struct TermsPart {
  // The last bag that starts at or before the position.
  HASHERY_HOST_DEVICE uint32_t BagAt(uint32_t position) const {
    if (splits == nullptr) return position;
    // Bags often have one size.
    const uint32_t guess = position / usual_size;
    if (guess < bag_count && splits[guess] <= position && position < splits[guess + 1])
      return guess;
    uint32_t bag = 0;
    for (uint32_t left = bag_count; left > 1; left -= left / 2) {
      if (splits[bag + left / 2] <= position) bag += left / 2;
    }
    return bag;
  }

  const int32_t* rows;
  const uint32_t* splits;
  uint32_t first_row;
  uint32_t bag_count;
  uint32_t usual_size;  // Of a bag, and at least 1.
  bool has_weights;
};

// A term is listed by its bag, or by its position if it has a weight of its own.
struct ListTerms {
  Parts<TermsPart> parts;
  int64_t count;
  uint32_t end_row;  // Keys without a row sort last, under this. So does one extra element.
  uint32_t* sorted_rows;
  uint32_t* terms;
  uint32_t* bag_of;

  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    sorted_rows[element] = end_row;
    terms[element] = 0;
    if (element == count) return;
    const auto [part, i] = parts[element];
    if (part.rows[i] < 0) return;
    const auto position = static_cast<uint32_t>(i);
    const uint32_t bag = part.BagAt(position);
    sorted_rows[element] = part.first_row + part.rows[i];
    terms[element] = part.has_weights ? position : bag;
    if (part.has_weights) bag_of[element] = bag;
  }
};

// A run ends where the next starts. The keys without a row make the last.
struct alignas(16) Run {
  uint32_t row;
  uint32_t start;
  uint32_t first_term;
  uint32_t first_group;
};

struct Group {
  uint32_t start;
  uint32_t end;
};

// Counts runs in the lower half of the sum, and groups in the upper.
struct ListRuns {
  const uint32_t* sorted_rows;
  const uint32_t* terms;
  int64_t count;
  uint32_t end_row;
  Run* runs;
  Group* groups;
  uint32_t* run_count;  // Without the last.

  HASHERY_HOST_DEVICE uint64_t Count(int64_t at) const {
    const uint32_t row = sorted_rows[at];
    const uint32_t earlier = sorted_rows[at > 0 ? at - 1 : 0];
    const uint32_t later =
        sorted_rows[at + kShortRunTerms < count ? at + kShortRunTerms : count - 1];
    if (at > 0 && earlier == row) return 0;
    if (later != row || row == end_row) return 1;
    return 1 + (static_cast<uint64_t>(CeilDiv(LengthOfRun(at), kGroupTerms)) << 32);
  }

  HASHERY_HOST_DEVICE void Emit(int64_t at, uint64_t before, uint64_t own) const {
    if (own == 0) return;
    const auto rank = static_cast<uint32_t>(before);
    const auto start = static_cast<uint32_t>(at);
    const Run run{sorted_rows[at], start, terms[at], static_cast<uint32_t>(before >> 32)};
    runs[rank] = run;
    if (run.row == end_row) *run_count = rank;
    if (own == 1) return;
    const uint32_t end = start + LengthOfRun(at);
    Group* group = groups + run.first_group;
    for (uint32_t from = start; from < end; from += kGroupTerms) {
      *group++ = {from, end - from < kGroupTerms ? end : from + kGroupTerms};
    }
  }

  // Of a run that is not short.
  HASHERY_HOST_DEVICE uint32_t LengthOfRun(int64_t start) const {
    const int64_t known = start + kShortRunTerms;
    return static_cast<uint32_t>(kShortRunTerms + 1 +
                                 Gallop(count - 1 - known, [&](int64_t distance) {
                                   return sorted_rows[known + distance] == sorted_rows[start];
                                 }));
  }
};

// Finds where each table's runs and groups start and end. Element i is the first row of part i, or
// for the last element, the end of all the rows.
struct LocateRuns {
  std::array<uint32_t, kTablesPerLaunch + 1> first_rows;
  int64_t parts;
  const Run* runs;
  const uint32_t* run_count;
  Report* reports;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    uint32_t rank = 0;
    for (uint32_t left = *run_count + 1; left > 1; left -= left / 2) {
      if (runs[rank + left / 2 - 1].row < first_rows[i]) rank += left / 2;
    }
    if (i < parts) {
      reports[i].first_distinct = rank;
      reports[i].first_group = runs[rank].first_group;
    }
    if (i > 0) {
      reports[i - 1].end_distinct = rank;
      reports[i - 1].end_group = runs[rank].first_group;
    }
  }
};

// Looks quickly through gradients or weights for a number that is not finite, or is so large that
// something computed from it might not be. Only then does an update need the exact checks.
struct CheckNumbers {
  static constexpr int kPiecesPerElement = 256;
  static constexpr int kNumbersPerElement = kPiecesPerElement * kPieceNumbers;

  struct Part {
    // Whole elements, and then the numbers that are left over.
    Vectors elements;
    Vectors rest;
    uint32_t element_count;
    float largest_safe;
    uint32_t* may_overflow;
  };

  Parts<Part> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const auto found = parts[element];
    const Part& part = found.part;
    // The bits of a size rise with it, and those of a NaN are above all others.
    uint32_t largest = 0;
    const auto note = [&](const Piece& piece) {
      HASHERY_UNROLL
      for (const float number : piece.numbers) {
        const uint32_t size = BitCast<uint32_t>(number) & ~(1U << 31);
        largest = size > largest ? size : largest;
      }
    };
    if (found.index == part.element_count) {
      for (int piece = tile.thread; piece < part.rest.pieces(); piece += tile.size) {
        note(part.rest.Read(0, piece));
      }
    } else {
      part.elements.WithReader([&](const auto& read) {
        for (int first = tile.thread; first < Tile::kLargest; first += tile.size) {
          HASHERY_UNROLL
          for (int k = 0; k < kPiecesPerElement / Tile::kLargest; ++k) {
            note(Widen(read(static_cast<uint32_t>(found.index), first + k * Tile::kLargest)));
          }
        }
      });
    }
    if (largest > BitCast<uint32_t>(part.largest_safe)) Raise(*part.may_overflow);
  }
};

// One table's terms.
struct Terms {
  // Adds the terms that are listed from `start` up to `end`, from left to right. `first_term` is
  // the one at `start`, which the caller has at hand.
  template <int kAtOnce>
  HASHERY_HOST_DEVICE Piece Sum(uint32_t start, uint32_t end, uint32_t first_term,
                                int piece) const {
    const auto sum_with = [&](const auto& bag_for, const auto& weight_for) {
      return gradients.WithReader([&](const auto& read) {
        const auto first = read(bag_for(first_term), piece);
        Piece sum = AddScaled({}, weight_for(first_term), Widen(first));
        for (uint32_t at = start + 1; at < end; at += kAtOnce) {
          uint32_t term[kAtOnce];
          decltype(read(0, 0)) raw[kAtOnce];
          // Past the end the last term is read again, which saves a branch between the reads.
          HASHERY_UNROLL
          for (int k = 0; k < kAtOnce; ++k) term[k] = listed[at + k < end ? at + k : end - 1];
          HASHERY_UNROLL
          for (int k = 0; k < kAtOnce; ++k) raw[k] = read(bag_for(term[k]), piece);
          HASHERY_UNROLL
          for (int k = 0; k < kAtOnce; ++k) {
            if (at + k < end) sum = AddScaled(sum, weight_for(term[k]), Widen(raw[k]));
          }
        }
        return sum;
      });
    };
    // The usual case gets a loop of its own, with half the instructions.
    if (weights == nullptr && sizes == nullptr) {
      return sum_with([](uint32_t term) { return term; }, [](uint32_t /*term*/) { return 1.0F; });
    }
    return sum_with(
        [this](uint32_t term) { return weights == nullptr ? term : bag_of[term]; },
        [this](uint32_t term) { return weights == nullptr ? 1 / sizes[term] : weights[term]; });
  }

  Vectors gradients;
  const uint32_t* listed;
  const uint32_t* bag_of;
  const float* weights;
  const float* sizes;
};

// An element is a key of one table. Padding and empty bags make no terms, so their numbers may be
// anything, as they may in PyTorch.
struct CheckTermsAreFinite {
  TermsPart keys;
  Terms terms;
  Report* report;

  HASHERY_HOST_DEVICE void operator()(int64_t i, const Tile& tile) const {
    if (keys.rows[i] == kLeftOut) return;
    if (terms.weights != nullptr && !std::isfinite(terms.weights[i])) {
      Raise(report->has_non_finite_weights);
    }
    const uint32_t bag = keys.BagAt(static_cast<uint32_t>(i));
    for (int piece = tile.thread; piece < terms.gradients.pieces(); piece += tile.size) {
      const Piece gradient = terms.gradients.Read(bag, piece);
      HASHERY_UNROLL
      for (const float number : gradient.numbers) {
        if (!std::isfinite(number)) Raise(report->has_non_finite_gradients);
      }
    }
  }
};

struct SumGroups {
  struct Part {
    Terms terms;
    const Group* groups;
    Piece* sums;  // Whole pieces for each group.
  };

  Parts<Part> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const auto [part, i] = parts[element];
    const auto [start, end] = part.groups[i];
    const int pieces = part.terms.gradients.pieces();
    for (int piece = tile.thread; piece < pieces; piece += tile.size) {
      part.sums[i * pieces + piece] =
          part.terms.Sum<8>(start, end, part.terms.listed[start], piece);
    }
  }
};

}  // namespace hashery::embedding
