#pragma once

// What is stored of one voxel. It starts as zeros. All of it but means and latest values is
// integers that any order of points brings to the same value. docs/storage-format.md freezes the
// layout.

#include <array>
#include <cstdint>
#include <limits>

#include "engine/core/grid_spec.h"
#include "engine/core/internal/arithmetic.h"
#include "engine/core/internal/limits.h"
#include "engine/device/atomics.h"
#include "engine/voxel/spread.h"

namespace hashery::grid_steps {

// Where a point is in its cell, in units of 2^-32 of the cell's edges.
using Offsets = std::array<uint32_t, 3>;

// Three signed sums of 85 bits, which 64-bit atomics add to.
struct WideSums {
  static constexpr int kCarryBits = 21;

  std::array<uint64_t, 3> low;
  // The upper bits of each sum, as the signed digits of a number in base 2^21.
  uint64_t carries;

  HASHERY_HOST_DEVICE double operator[](int i) const {
    constexpr int64_t kHalf = int64_t{1} << (kCarryBits - 1);
    // Adding half the base to each digit undoes what a negative one has borrowed from the next.
    constexpr uint64_t kHalves = kHalf | kHalf << kCarryBits | kHalf << 2 * kCarryBits;
    const int64_t high =
        static_cast<int64_t>((carries + kHalves) >> (i * kCarryBits) & (2 * kHalf - 1)) - kHalf;
    if (high >= 0) return static_cast<double>(high) * 0x1p64 + static_cast<double>(low[i]);
    return static_cast<double>(high + 1) * 0x1p64 - static_cast<double>(~low[i]) - 1;
  }

  // Sum i must be zero so far.
  HASHERY_HOST_DEVICE void Set(int i, uint64_t high_bits, uint64_t low_bits) {
    low[i] = low_bits;
    carries += high_bits << (i * kCarryBits);
  }
  HASHERY_HOST_DEVICE void SetNearest(int i, double sum) {
    const double size = std::abs(sum) < 0x1p83 ? std::abs(sum) + 0.5 : 0x1p83;
    const auto high_bits = static_cast<uint64_t>(size * 0x1p-64);
    const auto low_bits = static_cast<uint64_t>(size - static_cast<double>(high_bits) * 0x1p64);
    sum >= 0 ? Set(i, high_bits, low_bits) : Set(i, ~high_bits + (low_bits == 0), 0 - low_bits);
  }

  HASHERY_HOST_DEVICE void Add(const WideSums& added) {
    std::array<uint64_t, 3> before;
    HASHERY_UNROLL
    for (int i = 0; i < 3; ++i) before[i] = AtomicAdd(&low[i], added.low[i]);
    uint64_t carried = added.carries;
    HASHERY_UNROLL
    for (int i = 0; i < 3; ++i) {
      if (before[i] + added.low[i] < before[i]) carried += uint64_t{1} << (i * kCarryBits);
    }
    if (carried != 0) AtomicAdd(&carries, carried);
  }
};

struct Voxel {
  uint64_t count;
  WideSums offsets;
  uint64_t time;  // As OrderedBits.

  // In edges from the cell's corner.
  HASHERY_HOST_DEVICE double MeanOffset(int axis) const {
    return offsets[axis] / static_cast<double>(count) * 0x1p-32;
  }
};

// The sums of the products of the points' offsets, in a Spread's order, and in units of 2^-32.
using Moments = std::array<WideSums, 2>;

// A minimum or a maximum is kept as a number that only rises. It starts at 0, which reads as NaN.
HASHERY_HOST_DEVICE uint64_t EncodeExtreme(double x, FeatureRule rule) {
  return OrderedBits(rule == FeatureRule::kMin ? -x : x);
}

HASHERY_HOST_DEVICE void Raise(uint64_t& word, uint64_t value) {
  if (AtomicLoad(&word) < value) AtomicMax(&word, value);
}

// A tally stops at its highest value, in whatever order the votes come.
HASHERY_HOST_DEVICE void AddVotes(uint32_t& tally, uint32_t votes) {
  if (AtomicAdd(&tally, votes) + votes < votes) AtomicMax(&tally, ~0U);
}

// As a latest value's time: the voxel has had no value. It is below every time.
inline constexpr uint64_t kNever = 1;

// The parts of a voxel's state, which are the columns of a grid's table.
struct VoxelState {
  Voxel* voxel;
  uint64_t* features;
  // A second word for each mean, the number of values left out, and for each latest value, its
  // time. A time of zero stands for the voxel's own.
  uint64_t* extras;
  Moments* moments;  // Null without covariance.
  uint32_t* tallies;

  // In units of the cell's edges. Needs the moments.
  HASHERY_HOST_DEVICE Spread Covariance() const {
    Spread covariance{};
    if (voxel->count < 2) return covariance;
    const Position mean = {voxel->MeanOffset(0), voxel->MeanOffset(1), voxel->MeanOffset(2)};
    const double unit = 0x1p-32 / static_cast<double>(voxel->count);
    HASHERY_UNROLL
    for (int k = 0; k < 6; ++k) {
      const int a = Spread::RowOf(k), b = Spread::ColumnOf(k);
      const double entry = (*moments)[k / 3][k % 3] * unit - mean[a] * mean[b];
      covariance.entries[k] = a == b && entry < 0 ? 0 : entry;
    }
    return covariance;
  }
};

// Where a grid's definition puts each feature in a voxel's state.
struct StateLayout {
  static constexpr int kVoxelWords = sizeof(Voxel) / 8;

  struct Feature {
    FeatureRule rule;
    uint16_t classes;
    uint16_t place;  // Among the extras, or for a vote among the tallies.
  };

  explicit StateLayout(const GridSpec& spec)
      : moment_words(spec.covariance ? sizeof(Moments) / 8 : 0) {
    int tally_count = 0;
    for (const FeatureSpec& feature : spec.features) {
      const int place = feature.rule == FeatureRule::kVote ? tally_count : extra_count;
      features[feature_count++] = {feature.rule, static_cast<uint16_t>(feature.classes),
                                   static_cast<uint16_t>(place)};
      if (IsOrdered(feature.rule)) ++extra_count;
      tally_count += feature.classes;
    }
    tally_words = (tally_count + 1) / 2;
  }

  // Of all the parts, end to end, which is how a state travels between grids.
  HASHERY_HOST_DEVICE int words() const {
    return kVoxelWords + feature_count + extra_count + moment_words + tally_words;
  }
  HASHERY_HOST_DEVICE VoxelState PackedAt(const uint64_t* states, int64_t i) const {
    auto* const first = const_cast<uint64_t*>(states) + i * words();
    uint64_t* const extras = first + kVoxelWords + feature_count;
    return {reinterpret_cast<Voxel*>(first), first + kVoxelWords, extras,
            moment_words > 0 ? reinterpret_cast<Moments*>(extras + extra_count) : nullptr,
            reinterpret_cast<uint32_t*>(extras + extra_count + moment_words)};
  }

  HASHERY_HOST_DEVICE double ValueOf(const VoxelState& state, int feature) const {
    const auto [rule, classes, place] = features[feature];
    const uint64_t bits = state.features[feature];
    if (rule == FeatureRule::kLatest) return BitCast<double>(bits);
    if (rule == FeatureRule::kMean) {
      const uint64_t values = state.voxel->count - state.extras[place];
      return WithOneNan(BitCast<double>(bits) / static_cast<double>(values));
    }
    if (rule == FeatureRule::kVote) {
      const uint32_t* tallies = state.tallies + place;
      int winner = 0;
      for (int label = 1; label < classes; ++label) {
        if (tallies[label] > tallies[winner]) winner = label;
      }
      return tallies[winner] > 0 ? winner : std::numeric_limits<double>::quiet_NaN();
    }
    const double extreme = FromOrderedBits(bits);
    return WithOneNan(rule == FeatureRule::kMin ? -extreme : extreme);
  }

  int feature_count = 0;
  int extra_count = 0;
  int moment_words;
  int tally_words;
  std::array<Feature, kMaxFeatures> features{};
};

}  // namespace hashery::grid_steps
