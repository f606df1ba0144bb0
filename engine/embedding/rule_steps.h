#pragma once

// The optimizers' rules. docs/embeddings.md defines each operation and its order, and users'
// results depend on all of them.

#include <cmath>
#include <cstdint>

#include "engine/embedding/sum_steps.h"
#include "engine/table/defaults.h"

namespace hashery::embedding {

// Rounds to one of the two nearest numbers of a 16-bit dtype, and to the farther one the more often
// the closer it is, so that updates too small to show still add up. `chance` is 16 random bits.
HASHERY_HOST_DEVICE float RoundStochastically(float number, DType dtype, uint32_t chance) {
  constexpr float kSmallestNormalFloat16 = 0x1p-14F;
  const float size = std::fabs(number);
  if (!std::isfinite(number)) return number;
  if (dtype == DType::kFloat16 && size < kSmallestNormalFloat16) {
    const uint32_t units = (static_cast<uint32_t>(size * 0x1p40F) + chance) >> 16;
    return std::copysign(static_cast<float>(units) * 0x1p-24F, number);
  }
  const uint32_t dropped = dtype == DType::kFloat16 ? 0x1fff : 0xffff;
  const auto bits = BitCast<uint32_t>(number);
  const auto rounded = BitCast<float>((bits + (chance & dropped)) & ~dropped);
  return std::isfinite(rounded) ? rounded : BitCast<float>(bits & ~dropped);
}

// One update's rule, in the numbers that steps use.
struct Rule {
  // In the order of UpdateRule's alternatives.
  enum class Kind : uint8_t { kSgd, kAdagrad, kRowWiseAdagrad, kAdam };

  Kind kind;
  float rate;  // For Adam, with both corrections of its bias.
  float eps;
  float weight_decay;
  float gradient_scale;
  float first_moment_rate;   // 1 - beta1.
  float second_moment_rate;  // 1 - beta2.
  float initial_state;
  uint64_t rounding_seed;
};

struct RulePart {
  HASHERY_HOST_DEVICE void Prefetch(uint32_t rank, const Tile& tile) const {
    const Run run = runs[rank];
    const uint32_t row = run.row - first_row;
    if (!is_across_bus) stored.Prefetch(row, tile);
    if (terms.weights == nullptr) terms.gradients.Prefetch(run.first_term, tile);
    if (is_across_bus || rule.kind == Rule::Kind::kRowWiseAdagrad) return;
    HASHERY_UNROLL
    for (float* column : state) {
      if (column != nullptr) stored.OfFloatsAt(column).Prefetch(row, tile);
    }
  }

  Terms terms;
  const Run* runs;
  const Piece* group_sums;
  Vectors stored;
  // Null in a trial, if the table does not have the column yet.
  std::array<float*, 2> state;
  Keys stored_keys;
  uint32_t* updated_rows;
  uint32_t* overflows;
  uint32_t run_count;
  uint32_t first_row;
  uint32_t first_group;
  uint32_t runs_at_once;  // In one element of ApplyRule.
  // Whether the vectors or their state are. A prefetch would then only read them twice.
  bool is_across_bus;
  Rule rule;
};

// Updates one vector, or in a trial, only finds out whether its new numbers would be finite.
template <bool kIsTrial>
class RowUpdate {
 public:
  HASHERY_HOST_DEVICE RowUpdate(const RulePart& part, uint32_t rank)
      : part_(part),
        run_(part.runs[rank]),
        end_(part.runs[rank + 1].start),
        row_(run_.row - part.first_row) {}

  HASHERY_HOST_DEVICE void ApplyByNumber(const Tile& tile) const {
    const Rule& rule = part_.rule;
    for (int piece = tile.thread; piece < part_.stored.pieces(); piece += tile.size) {
      const Piece w = part_.stored.Read(row_, piece);
      const Piece g = Gradient(piece, w);
      if (rule.kind == Rule::Kind::kSgd) {
        Step(piece, w, g);
      } else if (rule.kind == Rule::Kind::kAdagrad) {
        const Piece old = ReadState(0, piece);
        const Piece s = MakePiece([&](int k) { return old[k] + g[k] * g[k]; });
        WriteState(0, piece, s);
        Step(piece, w, MakePiece([&](int k) { return g[k] / (std::sqrt(s[k]) + rule.eps); }));
      } else {
        const Piece old_m = ReadState(0, piece);
        const Piece old_v = ReadState(1, piece);
        const Piece m =
            MakePiece([&](int k) { return old_m[k] + (g[k] - old_m[k]) * rule.first_moment_rate; });
        const Piece v = MakePiece(
            [&](int k) { return old_v[k] + (g[k] * g[k] - old_v[k]) * rule.second_moment_rate; });
        WriteState(0, piece, m);
        WriteState(1, piece, v);
        Step(piece, w, MakePiece([&](int k) { return m[k] / (std::sqrt(v[k]) + rule.eps); }));
      }
    }
  }

  HASHERY_HOST_DEVICE void ApplyRowWise(const Tile& tile) const {
    const int pieces = part_.stored.pieces();
    float* const state = part_.state[0];
    const float old = state == nullptr ? part_.rule.initial_state : state[row_];
    Piece w{};
    Piece g{};
    const auto read = [&](int piece) {
      w = part_.stored.Read(row_, piece);
      g = Gradient(piece, w);
    };
    const float squares = SumOverTile(tile, pieces, [&](int piece) {
      read(piece);
      return g[0] * g[0] + g[1] * g[1] + g[2] * g[2] + g[3] * g[3];
    });
    const float s = old + squares / static_cast<float>(part_.stored.width());
    if constexpr (kIsTrial) {
      if (!std::isfinite(s)) Raise(*part_.overflows);
    } else if (tile.thread == 0) {
      state[row_] = WithOneNan(s);
    }
    const float divisor = std::sqrt(s) + part_.rule.eps;
    for (int piece = tile.thread; piece < pieces; piece += tile.size) {
      // A thread that has only one piece still holds it.
      if (pieces > tile.size) read(piece);
      Step(piece, w, MakePiece([&](int k) { return g[k] / divisor; }));
    }
  }

 private:
  HASHERY_HOST_DEVICE Piece Gradient(int piece, const Piece& w) const {
    const uint32_t terms = end_ - run_.start;
    Piece sum{};
    if (terms <= kShortRunTerms) {
      sum = part_.terms.template Sum<4>(run_.start, end_, run_.first_term, piece);
    } else {
      const int64_t pieces = part_.stored.pieces();
      const Piece* sums = part_.group_sums + (run_.first_group - part_.first_group) * pieces;
      const int64_t groups = CeilDiv(terms, kGroupTerms);
      for (int64_t group = 0; group < groups; ++group) {
        sum = AddScaled(sum, 1, sums[group * pieces + piece]);
      }
    }
    const Rule& rule = part_.rule;
    const Piece g = MakePiece([&](int k) { return sum[k] * rule.gradient_scale; });
    return rule.weight_decay == 0 ? g : AddScaled(g, rule.weight_decay, w);
  }

  HASHERY_HOST_DEVICE Vectors State(int which) const {
    return part_.stored.OfFloatsAt(part_.state[which]);
  }
  HASHERY_HOST_DEVICE Piece ReadState(int which, int piece) const {
    if (kIsTrial && part_.state[which] == nullptr) {
      return MakePiece([&](int /*k*/) { return part_.rule.initial_state; });
    }
    return State(which).Read(row_, piece);
  }
  HASHERY_HOST_DEVICE void WriteState(int which, int piece, const Piece& numbers) const {
    kIsTrial ? Check(numbers, DType::kFloat32) : State(which).Write(row_, piece, numbers);
  }

  // Moves a piece of the vector against `direction`.
  HASHERY_HOST_DEVICE void Step(int piece, const Piece& w, const Piece& direction) const {
    Piece moved = MakePiece([&](int k) { return w[k] - part_.rule.rate * direction[k]; });
    const DType dtype = part_.stored.dtype();
    if constexpr (kIsTrial) return Check(moved, dtype);
    if (dtype != DType::kFloat32) {
      const uint64_t chances =
          RandomBits(KeySeed(part_.rule.rounding_seed, part_.stored_keys, row_), piece);
      moved = MakePiece([&](int k) {
        return RoundStochastically(moved[k], dtype, chances >> (16 * k) & 0xffff);
      });
    }
    part_.stored.Write(row_, piece, moved);
  }

  HASHERY_HOST_DEVICE void Check(const Piece& numbers, DType dtype) const {
    constexpr float kLargestFloat16 = 65504;
    HASHERY_UNROLL
    for (const float number : numbers.numbers) {
      const bool fits =
          dtype == DType::kFloat16 ? std::fabs(number) <= kLargestFloat16 : std::isfinite(number);
      if (!fits) Raise(*part_.overflows);
    }
  }

  const RulePart& part_;
  Run run_;
  uint32_t end_;
  uint32_t row_;
};

// An element is a few runs. Most have one term, so a tile that took one at a time would have too
// few reads in flight. Row-wise Adagrad has a step of its own, which spares the others its
// registers.
template <bool kIsRowWise, bool kIsTrial>
struct ApplyRule {
  Parts<RulePart> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const auto [part, i] = parts[element];
    const auto first = static_cast<uint32_t>(i * part.runs_at_once);
    const uint32_t end =
        first + part.runs_at_once < part.run_count ? first + part.runs_at_once : part.run_count;
    const int threads = tile.size < 4 ? 1 : 4;  // For each run.
    for (uint32_t rank = first + tile.thread / threads; rank < end; rank += tile.size / threads) {
      part.Prefetch(rank, {tile.thread % threads, threads});
      part.updated_rows[rank] = part.runs[rank].row - part.first_row;
    }
    for (uint32_t rank = first; rank < end; ++rank) {
      const RowUpdate<kIsTrial> update(part, rank);
      kIsRowWise ? update.ApplyRowWise(tile) : update.ApplyByNumber(tile);
    }
  }
};

}  // namespace hashery::embedding
