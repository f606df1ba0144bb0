#include "engine/verbs/table_operation.h"

#include <algorithm>
#include <numeric>

#include "engine/session/kept_results.h"
#include "engine/transfer/staged_rows.h"

namespace hashery {
namespace {

// Each key may evict one, but no more go than the table holds.
int64_t MostEvicted(const TableSpec& spec, int64_t count) {
  return spec.when_full == WhenFull::kEvict ? std::min(count, spec.max_rows) : 0;
}

}  // namespace

std::vector<int> AllColumns(const TableSpec& spec) { return *spec.SelectColumns(std::nullopt); }

std::vector<int64_t> TableOperation::OutputBytes(const TableSpec& spec, int64_t count) const {
  std::vector<int64_t> bytes = {verb == Verb::kErase ? 0 : count * int64_t{sizeof(int64_t)},
                                verb == Verb::kFind ? 0 : count};
  for (const int column : returned) bytes.push_back(count * spec.columns[column].type.bytes());
  return bytes;
}

int64_t TableOperation::MostEvictedReturned(const TableSpec& spec, int64_t count) const {
  return return_evicted ? MostEvicted(spec, count) : 0;
}

ReplySize TableOperation::LargestReply(const TableSpec& spec, int64_t count) const {
  const std::vector<int64_t> arrays = OutputBytes(spec, count);
  ReplySize size{std::accumulate(arrays.begin(), arrays.end(), int64_t{0}), std::ssize(arrays)};
  if (return_evicted) {
    size.bytes += MostEvicted(spec, count) * StagedRows::RowBytes(spec, AllColumns(spec));
    size.tensors += 2 + std::ssize(spec.columns);
  }
  return size;
}

ArraySet TableOperation::UpdatedArrays(const RowArrays& arrays) const {
  ArraySet updated = arrays.stamps();
  if (on_conflict == OnConflict::kKeep) return updated;
  for (const int column : written) updated |= ArrayBit(kFirstColumnArray + column);
  return updated;
}

WriteBounds TableOperation::Bounds(const Table& table, int64_t count, int64_t requests) const {
  WriteBounds bounds{.results = requests, .result_bytes = requests * kKeptResultOverhead};
  if (verb == Verb::kErase) {
    bounds.released = std::min(count, table.size());
    bounds.result_bytes += count;
    return bounds;
  }
  const TableSpec& spec = table.spec();
  bounds.elements = count;
  bounds.updates = UpdatedArrays(table.rows().arrays()) != 0;
  bounds.released = MostEvicted(spec, count);
  bounds.result_bytes += count * int64_t{sizeof(uint32_t)};
  if (return_evicted) {
    bounds.result_bytes += bounds.released * StagedRows::RowBytes(spec, AllColumns(spec));
  }
  return bounds;
}

}  // namespace hashery
