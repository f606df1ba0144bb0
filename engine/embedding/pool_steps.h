#pragma once

// From rows to a lookup's result. A tile reads several vectors before it uses the first, since it
// would otherwise wait for each in turn.

#include <cstdint>

#include "engine/embedding/key_steps.h"
#include "engine/embedding/vectors.h"
#include "engine/table/defaults.h"

namespace hashery::embedding {

inline constexpr int kVectorsAtOnce = 4;

// The result of a bag whose row splits are bad, where nobody waits to hear of that.
HASHERY_HOST_DEVICE Piece NanPiece() {
  return MakePiece([](int /*k*/) { return BitCast<float>(uint32_t{0x7fc00000}); });
}

struct PoolPart {
  // Few keys are absent, so this is kept out of the loops that call it.
  HASHERY_HOST_DEVICE_APART Piece DefaultOf(int64_t position, int piece) const {
    const uint64_t seed = KeySeed(default_value.bits, keys, position);
    Piece numbers{};
    for (int k = 0; k < kPieceNumbers && piece * kPieceNumbers + k < stored.width(); ++k) {
      const auto bits = static_cast<uint32_t>(default_value.Bits(seed, piece * kPieceNumbers + k));
      const auto half = static_cast<uint16_t>(bits);
      numbers[k] = stored.dtype() == DType::kFloat32    ? BitCast<float>(bits)
                   : stored.dtype() == DType::kBfloat16 ? Widen(Bfloat16{half})
                                                        : Widen(Float16{half});
    }
    return numbers;
  }

  // Calls use(position, weight, vector) for up to kVectorsAtOnce keys from `first` on, in order.
  // `next` has their rows. Padding has the weight 1 and a vector of zeros.
  template <bool kNeedsDefaults, typename Read, typename Use>
  HASHERY_HOST_DEVICE void ReadSome(const int32_t* next, uint32_t first, uint32_t end, int piece,
                                    const Read& read, const Use& use) const {
    const auto weight_of = [&](uint32_t at, int32_t row) {
      return weights != nullptr && row != kLeftOut ? weights[at] : 1;
    };
    decltype(read(0, 0)) raw[kVectorsAtOnce] = {};
    int32_t row[kVectorsAtOnce];
    int32_t any_sign = 0;
    // The usual case has so little to do that the tests below would double its time.
    if (weights == nullptr && first + kVectorsAtOnce <= end) {
      HASHERY_UNROLL
      for (int k = 0; k < kVectorsAtOnce; ++k) any_sign |= row[k] = next[k];
      if (any_sign >= 0) {
        HASHERY_UNROLL
        for (int k = 0; k < kVectorsAtOnce; ++k) raw[k] = read(row[k], piece);
        HASHERY_UNROLL
        for (int k = 0; k < kVectorsAtOnce; ++k) use(first + k, 1, Widen(raw[k]));
        return;
      }
    }
    // Past the end the last key is read again, which saves a branch between the reads.
    HASHERY_UNROLL
    for (int k = 0; k < kVectorsAtOnce; ++k) {
      any_sign |= row[k] = next[first + k < end ? k : end - 1 - first];
    }
    if (kNeedsDefaults && any_sign < 0 && has_default) {
      for (uint32_t at = first; at < end && at < first + kVectorsAtOnce; ++at) {
        const int32_t own = next[at - first];
        Piece vector{};
        if (own >= 0) vector = Widen(read(own, piece));
        if (own == kNoRow) vector = DefaultOf(at, piece);
        use(at, weight_of(at, own), vector);
      }
      return;
    }
    HASHERY_UNROLL
    for (int k = 0; k < kVectorsAtOnce; ++k) {
      if (row[k] >= 0) raw[k] = read(row[k], piece);
    }
    HASHERY_UNROLL
    for (int k = 0; k < kVectorsAtOnce; ++k) {
      if (first + k < end) use(first + k, weight_of(first + k, row[k]), Widen(raw[k]));
    }
  }

  // Writes the results of those keys, each of which is a bag.
  template <bool kNeedsDefaults>
  HASHERY_HOST_DEVICE void Gather(const int32_t* next, uint32_t first, const Tile& tile) const {
    stored.WithReader([&](const auto& read) {
      for (int piece = tile.thread; piece < stored.pieces(); piece += tile.size) {
        ReadSome<kNeedsDefaults>(
            next, first, key_count, piece, read, [&](uint32_t at, float weight, Piece vector) {
              result.Write(at, piece, MakePiece([&](int k) { return weight * vector[k]; }));
            });
      }
    });
  }

  // Adds the terms of the keys from `first` up to `end`, from left to right.
  template <bool kNeedsDefaults>
  HASHERY_HOST_DEVICE void AddVectors(const int32_t* next, uint32_t first, uint32_t end, int piece,
                                      Piece& sum) const {
    stored.WithReader([&](const auto& read) {
      for (uint32_t at = first; at < end; at += kVectorsAtOnce, next += kVectorsAtOnce) {
        ReadSome<kNeedsDefaults>(next, at, end, piece, read,
                                 [&](uint32_t /*at*/, float weight, Piece vector) {
                                   sum = AddScaled(sum, weight, vector);
                                 });
      }
    });
  }

  // A `size` above 0 makes it a mean.
  HASHERY_HOST_DEVICE void WriteBag(uint32_t bag, int piece, Piece sum, float size) const {
    if (size > 0) sum = MakePiece([&](int k) { return sum[k] / size; });
    result.Write(bag, piece, sum);
  }

  Vectors stored;
  Vectors result;
  const int32_t* rows;
  const uint32_t* splits;
  const float* weights;
  const float* sizes;
  const uint32_t* has_bad_splits;  // Null if the host has seen that it has none.
  Keys keys;
  table_steps::DefaultValue default_value;
  uint32_t key_count;
  bool has_default;
};

// Working out a default takes so many registers that both steps have a quicker form, for when no
// absent key has a default other than zero.

// For lookups in which each key is a bag. An element is kVectorsAtOnce keys.
template <bool kNeedsDefaults>
struct GatherVectors {
  Parts<PoolPart> parts;

  void Prefetch(int64_t element) const {
    const auto [part, i] = parts[element];
    for (int64_t at = i * kVectorsAtOnce; at < (i + 1) * kVectorsAtOnce; ++at) {
      if (at < part.key_count && part.rows[at] >= 0) part.stored.Prefetch(part.rows[at]);
    }
  }

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const auto found = parts[element];
    const PoolPart& part = found.part;
    const auto first = static_cast<uint32_t>(found.index * kVectorsAtOnce);
    part.Gather<kNeedsDefaults>(part.rows + first, first, tile);
  }
};

// An element is a bag.
template <bool kNeedsDefaults>
struct PoolBags {
  Parts<PoolPart> parts;

  HASHERY_HOST_DEVICE void operator()(int64_t element, const Tile& tile) const {
    const auto found = parts[element];
    const PoolPart& part = found.part;
    const auto bag = static_cast<uint32_t>(found.index);
    const uint32_t first = part.splits[bag];
    const bool is_refused = part.has_bad_splits != nullptr && *part.has_bad_splits != 0;
    const uint32_t end = is_refused ? 0 : part.splits[bag + 1];
    for (int piece = tile.thread; piece < part.stored.pieces(); piece += tile.size) {
      Piece sum{};
      part.AddVectors<kNeedsDefaults>(part.rows + first, first, end, piece, sum);
      part.WriteBag(bag, piece, is_refused ? NanPiece() : sum,
                    part.sizes == nullptr ? 0 : part.sizes[bag]);
    }
  }
};

}  // namespace hashery::embedding
