#include <array>
#include <cstring>
#include <memory>
#include <utility>

#include "engine/core/internal/limits.h"
#include "engine/mapped/mapped_table.h"
#include "native/c_errors.h"
#include "native/hashery_views.h"

using hashery::mapped::MappedTable;

struct HasheryView {
  explicit HasheryView(std::unique_ptr<MappedTable> mapped)
      : gpu(mapped->pages().gpu()), table(std::move(mapped)) {}

  const int gpu;
  hashery::mapped::Current<MappedTable> table;
};

namespace hashery::native {
namespace {

template <typename Struct>
Struct StructAt(const void* bytes, size_t offset = 0) {
  Struct read{};
  std::memcpy(&read, static_cast<const char*>(bytes) + offset, sizeof(read));
  return read;
}

absl::Status FindInView(const HasheryView& view, const void* bytes) {
  HASHERY_ASSIGN_OR_RETURN(const auto table, view.table.Get());
  const auto find = StructAt<HasheryFind>(bytes);
  const auto count = static_cast<size_t>(find.column_count);
  std::array<ColumnOutput, kMaxColumns> columns{};
  if (count > columns.size()) return InvalidArgument("columns: got more than a table can have");
  for (size_t i = 0; i < count; ++i) {
    const auto given = StructAt<HasheryColumn>(bytes, sizeof(find) + i * sizeof(HasheryColumn));
    columns.at(i) = {static_cast<int>(given.column), given.values};
  }
  return table->Find({find.keys, find.key_count, find.rows, static_cast<bool*>(find.found),
                      std::span(columns).first(count)},
                     find.stream);
}

absl::Status PoolInView(const HasheryView& view, const HasheryPool& pool) {
  HASHERY_ASSIGN_OR_RETURN(const auto table, view.table.Get());
  mapped::PoolCall call{
      .bags = {.column = static_cast<int>(pool.column),
               .keys = pool.keys,
               .key_count = pool.key_count,
               .row_splits = pool.splits,
               .splits_dtype = pool.split_bytes == 4 ? DType::kInt32 : DType::kInt64,
               .bag_count = pool.bag_count,
               .weights = pool.weights,
               .mode = static_cast<PoolMode>(pool.mode)},
      .lacks_last_split = pool.grouping == HASHERY_OFFSETS,
      .result = pool.result,
      .result_dtype = static_cast<DType>(pool.result_dtype)};
  // An empty list of offsets may have no address, and must still give no bags.
  if (pool.grouping != HASHERY_EACH_KEY && pool.splits == nullptr)
    call.bag_length = pool.bag_length;
  if (pool.has_padding_key != 0) call.bags.padding_key = std::to_array(pool.padding_key);
  return table->Pool(call, pool.stream);
}

}  // namespace
}  // namespace hashery::native

using hashery::native::Report;

int hashery_view_begin(const char* layout, int64_t layout_bytes, int lease, HasheryView** view) {
  auto table = MappedTable::Begin({layout, static_cast<size_t>(layout_bytes)}, lease);
  if (!table.ok()) return Report(table.status());
  *view = new HasheryView(*std::move(table));
  return Report(absl::OkStatus());
}

int hashery_view_add_piece(HasheryView* view, int descriptor) {
  const auto table = view->table.Get();
  return Report(table.ok() ? (*table)->AddPiece(descriptor) : table.status());
}

int hashery_view_gpu(const HasheryView* view) { return view->gpu; }

void hashery_view_close(HasheryView* view) { view->table.Replace(nullptr); }

void hashery_view_free(HasheryView* view) { delete view; }

int hashery_view_find(const HasheryView* view, const void* find) {
  return Report(hashery::native::FindInView(*view, find));
}

int hashery_view_pool(const HasheryView* view, const void* pool) {
  return Report(hashery::native::PoolInView(*view, hashery::native::StructAt<HasheryPool>(pool)));
}
