#include "tests/engine/support/calls.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

namespace hashery {
namespace {

template <typename T>
std::vector<T> ElementsOf(const TensorView& tensor) {
  std::vector<T> elements(tensor.data.size() / sizeof(T));
  std::ranges::copy(tensor.data, reinterpret_cast<std::byte*>(elements.data()));
  return elements;
}

}  // namespace

void PrintTo(const Outcome& outcome, std::ostream* out) {
  *out << outcome.code << " rows " << testing::PrintToString(outcome.rows) << " changed "
       << testing::PrintToString(outcome.changed);
  for (const std::string& column : outcome.columns) {
    *out << " column " << testing::PrintToString(column.substr(0, 64));
  }
}

TableRequest RequestFor(const std::string& name, const TableSpec& spec, const Call& call) {
  const int64_t count = std::ssize(call.keys) / spec.key.bytes();
  const auto view = [count](const TensorType& type, const std::string& bytes) {
    return TensorView{type.Times(count), std::as_bytes(std::span(bytes))};
  };
  TableRequest request{.verb = call.verb,
                       .name = name,
                       .keys = view(spec.key, call.keys),
                       .on_conflict = call.on_conflict,
                       .on_missing = call.on_missing,
                       .return_evicted = call.returns};
  if (call.returns) {
    request.returned_columns.emplace();
    for (const ColumnSpec& column : spec.columns) request.returned_columns->push_back(column.name);
  }
  for (const auto& [number, values] : call.columns) {
    request.columns.push_back({spec.columns[number].name, view(spec.columns[number].type, values)});
  }
  return request;
}

Outcome OutcomeOf(const absl::StatusOr<TableResult>& result) {
  if (!result.ok()) return {result.status().code()};
  Outcome outcome{.rows = ElementsOf<int64_t>(result->rows),
                  .changed = ElementsOf<uint8_t>(result->changed)};
  for (const ColumnView& column : result->columns) {
    outcome.columns.push_back(Tensor::CopyOf(column.values).data);
  }
  if (const auto& evicted = result->evicted) {
    outcome.evicted = {Tensor::CopyOf(evicted->rows).data, Tensor::CopyOf(evicted->keys).data};
    for (const ColumnView& column : evicted->columns) {
      outcome.evicted.push_back(Tensor::CopyOf(column.values).data);
    }
  }
  return outcome;
}

RandomCalls::RandomCalls(TableSpec spec, uint64_t seed, int64_t distinct_keys,
                         int64_t longest_batch)
    : spec_(std::move(spec)), longest_batch_(longest_batch), random_(seed) {
  // Each key differs from an earlier one in a single byte, so a byte that is ignored shows.
  const int64_t bytes = spec_.key.bytes();
  keys_ = {std::string(bytes, '\0'), std::string(bytes, '\xff')};
  while (std::ssize(keys_) < distinct_keys) {
    std::string key = keys_[Below(std::ssize(keys_))];
    key[Below(bytes)] = static_cast<char>(random_());
    keys_.push_back(std::move(key));
  }
}

Call RandomCalls::Next() {
  const int64_t choice = Below(10);
  if (choice < 5) return Next(Verb::kInsert);
  return Next(choice < 8 ? Verb::kErase : Verb::kFind);
}

Call RandomCalls::Next(Verb verb) {
  Call call{verb};
  const int64_t count = Below(1 + (longest_batch_ >> Below(8)));
  const int64_t total = std::ssize(keys_);
  const int64_t first = Below(total);
  const int64_t pattern = Below(4);
  for (int64_t i = 0; i < count; ++i) {
    int64_t offset = i;
    if (pattern == 1) offset = Below(total);
    if (pattern == 2) offset = Below(1 + Below(1 + Below(count)));
    if (pattern == 3) offset = Below(2) == 0 ? 0 : Below(total);
    call.keys += keys_[(first + offset) % total];
  }
  if (verb != Verb::kInsert) return call;

  call.on_conflict = static_cast<OnConflict>(1 + Below(5));
  call.on_missing = Below(6) == 0 ? OnMissing::kSkip : OnMissing::kInsert;
  if (spec_.admit_after > 1 && Below(12) == 0) call.on_missing = OnMissing::kAdmit;
  call.returns = Below(3) == 0;
  for (int column = 0; column < std::ssize(spec_.columns); ++column) {
    if (Below(5) > 0) call.columns[column] = Values(spec_.columns[column].type.Times(count));
  }
  return call;
}

Call RandomCalls::FindEverything() const {
  Call call{Verb::kFind};
  for (const std::string& key : keys_) call.keys += key;
  return call;
}

std::string RandomCalls::Values(const TensorType& type) {
  std::string bytes(type.bytes(), '\0');
  for (char& byte : bytes) byte = static_cast<char>(Below(type.dtype == DType::kBool ? 2 : 256));
  if (!IsFloat(type.dtype)) return bytes;
  // Most floats are of like size, so that the order of a sum matters. Some are zeros, and the rest,
  // with their random exponents, include NaNs, infinities and subnormals.
  const int64_t width = ByteWidth(type.dtype);
  for (int64_t at = 0; at < std::ssize(bytes); at += width) {
    const int64_t kind = Below(16);
    char& top = bytes[at + width - 1];
    if (kind == 0) std::fill_n(&bytes[at], width - 1, '\0');
    if (kind < 13) top = static_cast<char>((top & 0x80) | (kind == 0 ? 0 : 0x40));
  }
  return bytes;
}

}  // namespace hashery
