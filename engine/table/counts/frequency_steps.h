#pragma once

// The steps of frequency.h.

#include <cstdint>

#include "engine/device/atomics.h"
#include "engine/device/cache.h"
#include "engine/device/parts.h"
#include "engine/device/warp.h"
#include "engine/index/row_views.h"
#include "engine/table/batch_rows.h"

namespace hashery::frequency_steps {

// A row's entry in kLastUseArray.
struct Use {
  uint64_t time;   // At the start of the last request that named the row.
  uint64_t count;  // As of that time.
};

struct Clock {
  uint64_t now;
  uint64_t period;
  uint64_t period_start;

  // What a count of that time is by now.
  HASHERY_HOST_DEVICE uint64_t Aged(uint64_t count, uint64_t time) const {
    if (time >= period_start) return count;
    const uint64_t halvings = (period_start - time - 1) / period + 1;
    return halvings < 64 ? count >> halvings : 0;
  }
};

struct Part {
  BatchRows rows;
  int64_t count;
  const int64_t* request_ends;  // Of all requests but the last.
  int64_t earlier_requests;
  Use* uses;
  Clock clock;

  // A part's elements are rounded up to whole warps, and the spare ones have no row.
  HASHERY_HOST_DEVICE int64_t RowOf(int64_t i) const { return i < count ? rows[i] : kNoRow; }
};

// Brings each named row to its request's time. Only one thread can find a time of an earlier
// period there, and that one ages the count.
struct Renew {
  Parts<Part> parts;

  void Prefetch(int64_t element) const {
    const auto [part, i] = parts[element];
    if (part.RowOf(i) >= 0) PrefetchToCache(part.uses + part.RowOf(i));
  }
  HASHERY_HOST_DEVICE void operator()(int64_t element) const {
    const auto [part, i] = parts[element];
    const int64_t row = part.RowOf(i);
    if (row < 0) return;
    const int64_t request = CountBelow(part.request_ends, part.earlier_requests, i + 1);
    const uint64_t time = part.clock.now + (request == 0 ? 0 : part.request_ends[request - 1]);
    Use& use = part.uses[row];
    if (AtomicLoad(&use.time) >= time) return;
    const uint64_t before = AtomicMax(&use.time, time);
    if (before < part.clock.period_start) use.count = part.clock.Aged(use.count, before);
  }
};

// After Renew. A hot row takes one atomic from each warp, and not one from each element.
struct CountUses {
  Parts<Part> parts;

  void Prefetch(int64_t element) const {
    const auto [part, i] = parts[element];
    if (part.RowOf(i) >= 0) PrefetchToCache(part.uses + part.RowOf(i));
  }
  HASHERY_HOST_DEVICE void operator()(int64_t element, bool /*active*/) const {
    const auto [part, i] = parts[element];
    const int64_t row = part.RowOf(i);
    const uint64_t uses = CountEqualInWarp(static_cast<uint32_t>(row));
    if (row >= 0 && uses > 0) AtomicAdd(&part.uses[row].count, uses);
  }
};

struct StartRows {
  RowSequence rows;
  Use first_use;
  Use* uses;
  uint32_t* list;  // May be null.

  HASHERY_HOST_DEVICE void operator()(int64_t rank) const {
    uses[rows[rank]] = first_use;
    if (list != nullptr) list[rank] = static_cast<uint32_t>(rows[rank]);
  }
};

// Puts times from a file before `now`, which only the running request's rows may have.
struct AdoptTimes {
  Use* uses;
  uint64_t now;

  HASHERY_HOST_DEVICE void operator()(int64_t row) const {
    if (uses[row].time >= now) uses[row].time = now - 1;
  }
};

// Rows go in the order of their ranks, and then of their numbers. Within a period no rank falls.
struct Order {
  static constexpr uint64_t kNever = UINT64_MAX;
  static constexpr int kTimeBits = 44;
  static constexpr uint64_t kLongestAgo = (uint64_t{1} << kTimeBits) - 1;
  static constexpr uint64_t kHighestCount = (kNever >> kTimeBits) - 1;

  StoredKeys stored;
  const Use* uses;
  Clock clock;

  // An erased row and one that the running request has renewed cannot go.
  HASHERY_HOST_DEVICE uint64_t RankOf(int64_t row) const {
    if (stored.IsErased(row)) return kNever;
    const Use use = uses[row];
    if (use.time >= clock.now) return kNever;
    const uint64_t count = clock.Aged(use.count, use.time);
    const uint64_t ago = clock.period_start + clock.period - use.time;
    return (count < kHighestCount ? count : kHighestCount) << kTimeBits |
           (ago < kLongestAgo ? kLongestAgo - ago : 0);
  }
};

// Fills a sorter with the listed rows, or without a list, with one row in every `stride`.
struct RankRows {
  Order order;
  const uint32_t* listed;
  int64_t stride;
  uint64_t* ranks;
  uint32_t* rows;

  HASHERY_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t row = listed == nullptr ? i * stride : listed[i];
    ranks[i] = order.RankOf(row);
    rows[i] = static_cast<uint32_t>(row);
  }
};

// A place in the order.
struct Cutoff {
  uint64_t rank = Order::kNever;
  uint32_t row = 0;
};

// Lists, once each, the rows before the cutoff: among the `rising` ones, or if null, among all.
struct ListRowsBefore {
  Order order;
  Cutoff cutoff;
  const uint32_t* rising = nullptr;
  uint32_t* list = nullptr;  // Null to count them only.

  HASHERY_HOST_DEVICE int64_t RowAt(int64_t i) const { return rising == nullptr ? i : rising[i]; }
  HASHERY_HOST_DEVICE uint64_t Count(int64_t i) const {
    const int64_t row = RowAt(i);
    if (i > 0 && RowAt(i - 1) == row) return 0;
    const uint64_t rank = order.RankOf(row);
    return rank < cutoff.rank || (rank == cutoff.rank && row < cutoff.row) ? 1 : 0;
  }
  HASHERY_HOST_DEVICE void Emit(int64_t i, uint64_t before, uint64_t own) const {
    if (own != 0 && list != nullptr) list[before] = static_cast<uint32_t>(RowAt(i));
  }
};

}  // namespace hashery::frequency_steps
