#include "engine/storage/change.h"

#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/core/status.h"
#include "engine/storage/definition.h"

namespace hashery {
namespace {

constexpr int64_t kRowNumberBytes = sizeof(uint32_t);
constexpr int64_t kLargestTotal = std::numeric_limits<int64_t>::max() / 2;
constexpr ArraySet kHasRuns = ArraySet{1} << 63;

struct EffectEncoder {
  Record& record;
  const Owner& owner;

  void operator()(const effect::Release& release) const {
    record.AddNumbers(std::ssize(release.rows) / kRowNumberBytes);
    record.AddBytes(release.rows, owner);
  }
  void operator()(const effect::Take& take) const { record.AddNumbers(take.count); }
  void operator()(const effect::Extend& extend) const { record.AddNumbers(extend.end); }
  void operator()(const effect::Write& write) const {
    record.AddNumbers(write.arrays | (write.has_runs ? kHasRuns : 0), write.count, write.first);
    record.AddBytes(write.rows, owner);
    record.AddBytes(write.values, owner);
  }
  void operator()(const effect::Truncate& truncate) const { record.AddNumbers(truncate.end); }
  void operator()(const effect::Clear& /*clear*/) const {}
  void operator()(const effect::SetTotals& totals) const {
    record.AddNumbers(totals.evicted, totals.expired);
  }
  void operator()(const effect::SetIndex& set) const { record.AddNumbers(set.index); }
  void operator()(const effect::Remember& remember) const {
    const RequestId& id = remember.id;
    record.AddNumbers(id.client, id.sequence, id.oldest_pending, std::ssize(remember.result));
    record.AddBytes(remember.result, owner);
  }
  void operator()(const effect::SetVersion& set) const {
    record.AddNumbers(set.version.epoch, set.version.number);
  }
  void operator()(const effect::SetColumns& set) const {
    std::string bytes;
    AppendColumns(bytes, set.columns);
    record.AddBytes(BytesIn(bytes));
  }
  void operator()(const effect::SetSteps& set) const { record.AddNumbers(set.column, set.steps); }
  void operator()(const effect::Note& note) const {
    record.AddNumbers(note.kind, note.version, std::ssize(note.subject));
    record.AddBytes(note.subject, owner);
  }
  void operator()(const effect::SetFrozen& set) const { record.AddNumbers(set.frozen); }
  void operator()(const effect::ChangeCandidates& change) const {
    record.AddNumbers(change.length(), change.forgotten, change.remaining);
    record.AddBytes(change.keys, owner);
    record.AddBytes(change.counts, owner);
  }
  void operator()(const effect::SetClock& set) const { record.AddNumbers(set.clock); }
};

int64_t TakeRowCount(Decoder& decoder) { return decoder.TakeBetween<int64_t>(0, kMaxRows); }

// Appends the entries of `count` rows, which are stored as runs.
void ExpandRuns(Decoder& decoder, int64_t count, int64_t width, std::string& to) {
  const Bytes masks = decoder.TakeArray(count, RunMaskBytes(width));
  const int64_t groups = std::ssize(masks) / int64_t{sizeof(uint32_t)};
  int64_t runs = 0;
  for (int64_t i = 0; i < groups; ++i) runs += std::popcount(NumberAt<uint32_t>(masks, i));
  Decoder words(decoder.TakeArray(runs, sizeof(uint32_t)));
  if (decoder.failed()) return;
  to.reserve(to.size() + count * width);
  uint32_t word = 0;
  for (int64_t i = 0; i < groups; ++i) {
    std::array<uint32_t, kRunGroupWords> group{};
    for (auto mask = NumberAt<uint32_t>(masks, i); uint32_t& each : group) {
      if ((std::exchange(mask, mask >> 1) & 1) != 0) word = words.Take<uint32_t>();
      each = word;
    }
    AppendBytes(to, std::as_bytes(std::span(group)));
  }
}

void TakeValuesWithRuns(Decoder& decoder, const RowArrays& arrays, effect::Write& write) {
  const auto values = std::make_shared<std::string>();
  for (int array = 0; array < arrays.count(); ++array) {
    if ((write.arrays & ArrayBit(array)) == 0) continue;
    const int64_t width = arrays.width(array);
    CanHoldRuns(width) ? ExpandRuns(decoder, write.count, width, *values)
                       : AppendBytes(*values, decoder.TakeArray(write.count, width));
  }
  write.values = BytesIn(*values);
  write.expanded = values;
}

effect::Write TakeWrite(Decoder& decoder, const RowArrays& arrays) {
  effect::Write write{decoder.Take<ArraySet>(), TakeRowCount(decoder),
                      decoder.TakeBetween(effect::Write::kListed, kMaxRows)};
  const bool has_runs = (write.arrays & kHasRuns) != 0;
  write.arrays &= ~kHasRuns;
  if (write.arrays == 0 || (write.arrays & ~arrays.all()) != 0) decoder.Fail();
  if (write.first == effect::Write::kListed)
    write.rows = decoder.TakeArray(write.count, kRowNumberBytes);
  if (has_runs) {
    TakeValuesWithRuns(decoder, arrays, write);
  } else {
    write.values = decoder.TakeArray(write.count, arrays.RowBytes(write.arrays));
  }
  return write;
}

effect::SetSteps TakeSteps(Decoder& decoder, const RowArrays& arrays) {
  const effect::SetSteps set{decoder.Take<uint8_t>(),
                             decoder.TakeBetween<int64_t>(0, kLargestTotal)};
  if (set.column >= arrays.column_count()) decoder.Fail();
  return set;
}

effect::ChangeCandidates TakeCandidates(Decoder& decoder, const RowArrays& arrays) {
  const int64_t length = decoder.TakeBetween<int64_t>(0, kMaxElements);
  effect::ChangeCandidates change{.forgotten = TakeRowCount(decoder),
                                  .remaining = TakeRowCount(decoder)};
  change.keys = decoder.TakeArray(length, arrays.width(kKeyArray));
  change.counts = decoder.TakeArray(length, sizeof(uint32_t));
  if (arrays.candidate_bytes() == 0) decoder.Fail();
  return change;
}

Effect TakeEffect(Decoder& decoder, const RowArrays& arrays) {
  switch (decoder.TakeBetween<uint8_t>(1, std::variant_size_v<Effect>)) {
    case 1:
      return effect::Release{decoder.TakeArray(TakeRowCount(decoder), kRowNumberBytes)};
    case 2:
      return effect::Take{TakeRowCount(decoder)};
    case 3:
      return effect::Extend{TakeRowCount(decoder)};
    case 4:
      return TakeWrite(decoder, arrays);
    case 5:
      return effect::Truncate{TakeRowCount(decoder)};
    case 6:
      return effect::Clear{};
    case 7:
      return effect::SetTotals{decoder.TakeBetween<int64_t>(0, kLargestTotal),
                               decoder.TakeBetween<int64_t>(0, kLargestTotal)};
    case 8:
      return effect::SetIndex{decoder.TakeBetween(IndexKind::kLinear, IndexKind::kSlab)};
    case 9:
      return effect::Remember{
          {decoder.Take<uint64_t>(), decoder.Take<uint64_t>(), decoder.Take<uint64_t>()},
          decoder.TakeArray(decoder.Take<int64_t>(), 1)};
    case 10:
      return effect::SetVersion{
          {decoder.Take<uint64_t>(), decoder.TakeBetween<int64_t>(0, kLargestTotal)}};
    case 11:
      return effect::SetColumns{TakeColumns(decoder)};
    case 12:
      return TakeSteps(decoder, arrays);
    case 14:
      return effect::SetFrozen{decoder.TakeBetween<uint8_t>(0, 1) != 0};
    case 15:
      return TakeCandidates(decoder, arrays);
    case 16:
      return effect::SetClock{decoder.TakeBetween<int64_t>(0, kLargestTotal)};
    default:
      return effect::Note{decoder.TakeBetween(ChangeNote::Kind::kErased, ChangeNote::Kind::kCopied),
                          decoder.TakeBetween<int64_t>(0, kLargestTotal),
                          decoder.TakeArray(decoder.Take<int64_t>(), 1)};
  }
}

}  // namespace

absl::InlinedVector<std::pair<int, Bytes>, 8> effect::Write::ByArray(const RowArrays& all) const {
  absl::InlinedVector<std::pair<int, Bytes>, 8> parts;
  Bytes rest = values;
  for (int array = 0; array < all.count(); ++array) {
    if ((arrays & ArrayBit(array)) == 0) continue;
    parts.emplace_back(array, rest.first(count * all.width(array)));
    rest = rest.subspan(parts.back().second.size());
  }
  return parts;
}

void AddEffect(Record& change, const Effect& effect, const Owner& owner) {
  change.AddNumbers(static_cast<uint8_t>(effect.index() + 1));
  std::visit(EffectEncoder{change, owner}, effect);
}

absl::StatusOr<std::vector<Effect>> DecodeChange(Bytes payload, const RowArrays& arrays) {
  Decoder decoder(payload);
  std::vector<Effect> effects;
  for (bool has_other_arrays = false; !decoder.at_end();) {
    const Effect& taken = effects.emplace_back(TakeEffect(decoder, arrays));
    // These two are decoded by the arrays that the change began with.
    const bool numbers_arrays = std::holds_alternative<effect::Write>(taken) ||
                                std::holds_alternative<effect::SetSteps>(taken);
    if (has_other_arrays && numbers_arrays) decoder.Fail();
    has_other_arrays |= std::holds_alternative<effect::SetColumns>(taken);
  }
  if (decoder.failed()) return InvalidArgument("effect ", effects.size() - 1, " is malformed");
  return effects;
}

}  // namespace hashery
