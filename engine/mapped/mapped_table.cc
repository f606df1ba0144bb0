#include "engine/mapped/mapped_table.h"

#include <fcntl.h>

#include <algorithm>
#include <numeric>

#include "engine/core/internal/limits.h"
#include "engine/device/cpu/loops.h"
#include "engine/device/guest.h"
#include "engine/mapped/view_steps.h"

namespace hashery::mapped {
namespace {

absl::StatusOr<std::shared_ptr<Pages>> NewPages(const Layout& layout, int lease) {
  FileDescriptor own(fcntl(lease, F_DUPFD_CLOEXEC, 0));
  if (!own.is_open()) return ResourceExhausted("the process has too many open files");
  int64_t bytes = 0;
  for (const auto& array : layout.pieces)
    bytes = std::accumulate(array.begin(), array.end(), bytes);
  if (layout.gpu_uuid.empty()) return NewHostPages(bytes, std::move(own));
  if constexpr (HASHERY_WITH_CUDA) {
    return NewGpuPages(layout.gpu_uuid, bytes, std::move(own));
  } else {
    return absl::FailedPreconditionError(
        "the table is on a GPU, and this library was built without CUDA");
  }
}

absl::Status CheckOnHost(const BagBounds& bounds) {
  bool is_valid = bounds.bag_count > 0 || bounds.key_count == 0;
  for (int64_t bag = 0; bag < bounds.bag_count && is_valid; ++bag) is_valid = bounds[bag].is_valid;
  if (is_valid) return absl::OkStatus();
  return InvalidArgument(bounds.lacks_last_split ? "offsets" : "row_splits",
                         ": expected numbers that never fall, from 0 to the number of keys, ",
                         bounds.key_count);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MappedTable>> MappedTable::Begin(absl::string_view layout,
                                                                int lease) {
  HASHERY_ASSIGN_OR_RETURN(Layout decoded, Layout::Decode(layout));
  HASHERY_ASSIGN_OR_RETURN(std::shared_ptr<Pages> pages, NewPages(decoded, lease));
  return std::unique_ptr<MappedTable>(new MappedTable(std::move(decoded), std::move(pages)));
}

MappedTable::MappedTable(Layout layout, std::shared_ptr<Pages> pages)
    : layout_(std::move(layout)), pages_(std::move(pages)) {
  for (int64_t offset = 0; const std::vector<int64_t>& pieces : layout_.pieces) {
    array_offsets_.push_back(offset);
    offset = std::accumulate(pieces.begin(), pieces.end(), offset);
    piece_bytes_.insert(piece_bytes_.end(), pieces.begin(), pieces.end());
  }
}

absl::Status MappedTable::AddPiece(int descriptor) {
  if (is_whole()) return absl::InternalError("the server sent more pieces than the table has");
  HASHERY_RETURN_IF_ERROR(pages_->Map(mapped_bytes_, piece_bytes_[next_piece_], descriptor));
  mapped_bytes_ += piece_bytes_[next_piece_++];
  return absl::OkStatus();
}

absl::Status MappedTable::CheckCall(int64_t keys, int64_t bags) const {
  if (!is_whole()) return absl::InternalError("the server sent fewer pieces than the table has");
  const int64_t most = std::max(keys, bags);
  if (most <= kMaxElements && std::min(keys, bags) >= 0) return absl::OkStatus();
  return InvalidArgument(most == keys ? "keys" : "bags", ": got ", most, ", expected at most ",
                         kMaxElements);
}

absl::Status MappedTable::CheckColumn(int column) const {
  if (column >= 0 && column < std::ssize(layout_.columns)) return absl::OkStatus();
  return InvalidArgument("the view has no column ", column);
}

KeySearch MappedTable::SearchFor(const void* keys) const {
  return {{layout_.index, reinterpret_cast<Slot*>(array(SharedArrays::kSlots))},
          {array(SharedArrays::kKeys), layout_.key_bytes},
          {keys, layout_.key_bytes}};
}

template <typename Step>
absl::Status MappedTable::Run([[maybe_unused]] void* stream, int64_t count, int64_t pieces,
                              const Step& step) const {
  if (count == 0) return absl::OkStatus();
  if constexpr (HASHERY_WITH_CUDA) {
    if (pages_->gpu() >= 0) {
      return pages_->Launch(stream, [&] { return LaunchTiles(stream, count, pieces, step); });
    }
  }
  // With one thread it has no state, and so serves any number of callers, and a forked child.
  static auto* const caller = new CpuDevice({.threads = 1, .memory_limit = 1});
  const ThreadLoan loan(/*may_use_gpu=*/false);  // For the server's way of rounding floats.
  cpu::ForEach(*caller, count, pieces, step, [](const Step& own, int64_t i) { own(i, Tile{}); });
  return absl::OkStatus();
}

absl::Status MappedTable::Find(const FindCall& call, void* stream) const {
  HASHERY_RETURN_IF_ERROR(CheckCall(call.count, 0));
  bool needs_defaults = false;
  for (const ColumnOutput& output : call.columns) {
    HASHERY_RETURN_IF_ERROR(CheckColumn(output.column));
    needs_defaults = needs_defaults || !IsZero(layout_.columns[output.column]);
  }
  return needs_defaults ? FindWith<true>(call, stream) : FindWith<false>(call, stream);
}

template <bool kNeedsDefaults>
absl::Status MappedTable::FindWith(const FindCall& call, void* stream) const {
  using Step = FindValues<kNeedsDefaults>;
  Step step{SearchFor(call.keys), call.rows, call.found};
  int64_t pieces = 1;
  for (const auto& [number, output] : call.columns) {
    if (step.column_count == Step::kMostColumns) {
      HASHERY_RETURN_IF_ERROR(Run(stream, call.count, std::exchange(pieces, 1), step));
      step.column_count = 0;
    }
    const table_steps::DefaultValue& column = layout_.columns[number];
    const RowCopy copy(output, array(SharedArrays::kFirstColumn + number),
                       column.numbers * column.width);
    step.columns.at(step.column_count++) = {copy, output, column};
    pieces = std::max(pieces, copy.pieces());
  }
  return Run(stream, call.count, pieces, step);
}

absl::Status MappedTable::Pool(const PoolCall& call, void* stream) const {
  HASHERY_RETURN_IF_ERROR(CheckCall(call.bags.key_count, call.bags.bag_count));
  HASHERY_RETURN_IF_ERROR(CheckColumn(call.bags.column));
  const table_steps::DefaultValue& column = layout_.columns[call.bags.column];
  HASHERY_RETURN_IF_ERROR(embedding::CheckVectorDtype("column: dtype", column.dtype));
  HASHERY_RETURN_IF_ERROR(embedding::CheckVectorDtype("dtype", call.result_dtype));
  return IsZero(column) ? PoolWith<false>(call, stream) : PoolWith<true>(call, stream);
}

template <bool kNeedsDefaults>
absl::Status MappedTable::PoolWith(const PoolCall& call, void* stream) const {
  const embedding::Bags& bags = call.bags;
  const table_steps::DefaultValue& column = layout_.columns[bags.column];
  KeySearch search = SearchFor(bags.keys);
  search.has_padding_key = bags.padding_key.has_value();
  search.padding_key = bags.padding_key.value_or(embedding::PaddingKey());
  const embedding::PoolPart part{
      .stored = {array(SharedArrays::kFirstColumn + bags.column), column.dtype, column.numbers},
      .result = {call.result, call.result_dtype, column.numbers},
      .weights = bags.weights,
      .keys = search.keys,
      .default_value = column,
      .key_count = static_cast<uint32_t>(bags.key_count),
      .has_default = kNeedsDefaults};
  if (bags.row_splits == nullptr && !call.bag_length) {
    return Run(stream, CeilDiv(bags.key_count, embedding::kVectorsAtOnce), part.stored.pieces(),
               GatherVectors<kNeedsDefaults>{search, part});
  }
  const BagBounds bounds{.splits = bags.row_splits,
                         .bag_length = call.bag_length.value_or(0),
                         .bag_count = bags.bag_count,
                         .key_count = bags.key_count,
                         .is_int64 = bags.splits_dtype == DType::kInt64,
                         .lacks_last_split = call.lacks_last_split};
  if (pages_->gpu() < 0) HASHERY_RETURN_IF_ERROR(CheckOnHost(bounds));
  return Run(stream, bags.bag_count, part.stored.pieces(),
             PoolBags<kNeedsDefaults>{search, part, bounds, bags.mode == PoolMode::kMean});
}

}  // namespace hashery::mapped
