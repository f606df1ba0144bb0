#include "engine/session/kept_results.h"

#include <cstring>

#include "engine/core/internal/limits.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

constexpr int64_t kAbsent = -1;
// An element is its row plus one, under a bit that says whether it added its key.
constexpr uint32_t kInsertedBit = uint32_t{1} << 31;

std::shared_ptr<std::string> Start(const WriteShape& write) {
  auto kept = std::make_shared<std::string>();
  AppendNumbers(*kept, write.kind, write.elements);
  return kept;
}

absl::Status IdIsTaken() {
  return InvalidArgument("request_id: an earlier request of another kind or length has this id");
}

void AppendElements(std::string& kept, const TableResult& result) {
  const int64_t count = result.rows.length();
  const size_t start = kept.size();
  kept.resize(start + count * sizeof(uint32_t));
  char* to = kept.data() + start;
  const Bytes rows = result.rows.data;
  const Bytes inserted = result.changed.data;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t element = static_cast<uint32_t>(NumberAt<int64_t>(rows, i) + 1) |
                             static_cast<uint32_t>(inserted[i]) * kInsertedBit;
    std::memcpy(to + i * sizeof(element), &element, sizeof(element));
  }
}

TensorView TakeTensor(Decoder& decoder, const Owner& memory, const TensorType& element,
                      int64_t count) {
  return {element.Times(count), decoder.TakeArray(count, element.bytes()), Memory::kHost, memory};
}

}  // namespace

KeptResult KeepResult(const WriteShape& write, std::initializer_list<int64_t> numbers,
                      Bytes array) {
  const std::shared_ptr<std::string> kept = Start(write);
  for (const int64_t number : numbers) AppendNumbers(*kept, number);
  AppendBytes(*kept, array);
  return kept;
}

absl::StatusOr<Decoder> OpenKeptResult(const std::string& kept, const WriteShape& write) {
  Decoder decoder(BytesIn(kept));
  if (decoder.Take<WriteKind>() != write.kind) return IdIsTaken();
  if (decoder.Take<int64_t>() != write.elements) return IdIsTaken();
  return decoder;
}

absl::Status CloseKeptResult(const Decoder& decoder) {
  return decoder.failed() || !decoder.at_end() ? IdIsTaken() : absl::OkStatus();
}

KeptResult KeepInsert(const TableResult& result, bool is_fresh) {
  const int64_t count = result.rows.length();
  const std::shared_ptr<std::string> kept = Start({WriteKind::kInsert, count});
  const bool is_range = is_fresh && count > 0;
  AppendNumbers(*kept, is_range ? NumberAt<int64_t>(result.rows.data, 0) : kAbsent,
                result.evicted ? result.evicted->rows.length() : kAbsent);
  if (!is_range) AppendElements(*kept, result);
  if (result.evicted) {
    AppendBytes(*kept, result.evicted->rows.data);
    AppendBytes(*kept, result.evicted->keys.data);
    for (const ColumnView& column : result.evicted->columns) AppendBytes(*kept, column.values.data);
  }
  return kept;
}

absl::StatusOr<TableResult> RecallInsert(const KeptResult& kept, const TableSpec& spec,
                                         int64_t elements) {
  HASHERY_ASSIGN_OR_RETURN(Decoder decoder, OpenKeptResult(*kept, {WriteKind::kInsert, elements}));
  const int64_t first_row = decoder.TakeBetween(kAbsent, kMaxRows);
  const int64_t evicted = decoder.TakeBetween(kAbsent, elements);
  const Bytes listed = decoder.TakeArray(first_row == kAbsent ? elements : 0, sizeof(uint32_t));
  TableResult result;
  if (evicted != kAbsent) {
    result.evicted = {TakeTensor(decoder, kept, {DType::kInt64}, evicted),
                      TakeTensor(decoder, kept, spec.key, evicted)};
    for (const ColumnSpec& column : spec.columns) {
      result.evicted->columns.push_back(
          {column.name, TakeTensor(decoder, kept, column.type, evicted)});
    }
  }
  HASHERY_RETURN_IF_ERROR(CloseKeptResult(decoder));

  const auto storage = std::make_shared<std::string>();
  std::string inserted;
  for (int64_t i = 0; i < elements; ++i) {
    const uint32_t element = first_row == kAbsent
                                 ? NumberAt<uint32_t>(listed, i)
                                 : static_cast<uint32_t>(first_row + i + 1) | kInsertedBit;
    AppendNumbers(*storage, int64_t{element & ~kInsertedBit} - 1);
    AppendNumbers(inserted, element >= kInsertedBit);
  }
  *storage += inserted;
  Decoder stored(BytesIn(*storage));
  result.rows = TakeTensor(stored, storage, {DType::kInt64}, elements);
  result.changed = TakeTensor(stored, storage, {DType::kBool}, elements);
  return result;
}

}  // namespace hashery
