#pragma once

// A server's frozen table, mapped into a reader's process.
//
//   auto table = MappedTable::Begin(layout, lease).value();
//   while (!table->is_whole()) table->AddPiece(NextDescriptor());
//   table->Find({keys, count, rows}, stream);
//
// Once it is whole, any number of threads may look keys up. On a GPU a lookup only launches kernels
// on the stream. On the CPU it runs on the calling thread.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/core/internal/mutex.h"
#include "engine/embedding/bags.h"
#include "engine/mapped/layout.h"
#include "engine/mapped/pages.h"
#include "engine/table/batches.h"

namespace hashery::mapped {

struct KeySearch;

// Pointers are to the memory of the table's device, and each array is aligned to its dtype.
struct FindCall {
  const void* keys = nullptr;
  int64_t count = 0;
  // Either may be null.
  int64_t* rows = nullptr;
  bool* found = nullptr;
  std::span<const ColumnOutput> columns;
};

struct PoolCall {
  // Without a table.
  embedding::Bags bags;
  // The row splits stop at the start of the last bag, as PyTorch's offsets do.
  bool lacks_last_split = false;
  // In place of row splits: the number of keys in every bag.
  std::optional<int64_t> bag_length;
  void* result = nullptr;
  DType result_dtype = DType::kFloat32;
};

class MappedTable {
 public:
  // It keeps a copy of the lease.
  static absl::StatusOr<std::unique_ptr<MappedTable>> Begin(absl::string_view layout, int lease);
  MappedTable(const MappedTable&) = delete;
  MappedTable& operator=(const MappedTable&) = delete;
  // Waits for the GPU, since lookups may still be queued.
  ~MappedTable() { pages_->AwaitWork(); }

  absl::Status AddPiece(int descriptor);
  bool is_whole() const { return next_piece_ == piece_bytes_.size(); }
  const Pages& pages() const { return *pages_; }

  absl::Status Find(const FindCall& call, void* stream) const;
  // Bad row splits are refused on the CPU. On a GPU, the bags that they bound come out as NaN.
  absl::Status Pool(const PoolCall& call, void* stream) const;

 private:
  MappedTable(Layout layout, std::shared_ptr<Pages> pages);

  absl::Status CheckCall(int64_t keys, int64_t bags) const;
  absl::Status CheckColumn(int column) const;
  std::byte* array(int number) const { return pages_->data() + array_offsets_[number]; }
  KeySearch SearchFor(const void* keys) const;
  template <bool kNeedsDefaults>
  absl::Status FindWith(const FindCall& call, void* stream) const;
  template <bool kNeedsDefaults>
  absl::Status PoolWith(const PoolCall& call, void* stream) const;
  template <typename Step>
  absl::Status Run(void* stream, int64_t count, int64_t pieces, const Step& step) const;

  const Layout layout_;
  const std::shared_ptr<Pages> pages_;
  std::vector<int64_t> array_offsets_;
  std::vector<int64_t> piece_bytes_;
  size_t next_piece_ = 0;
  int64_t mapped_bytes_ = 0;
};

// What a view is at the moment, while some threads look keys up and another closes or refreshes it.
// A call keeps what it got, and the last to let go of that unmaps it.
template <typename Mapped>
class Current {
 public:
  explicit Current(std::shared_ptr<Mapped> first) : mapped_(std::move(first)) {}

  absl::StatusOr<std::shared_ptr<Mapped>> Get() const {
    const MutexLock lock(mutex_);
    if (mapped_ == nullptr) return absl::FailedPreconditionError("the view is closed");
    return mapped_;
  }
  // Gives the one before. Null closes the view, which then stays closed.
  std::shared_ptr<Mapped> Replace(std::shared_ptr<Mapped> next) {
    const MutexLock lock(mutex_);
    if (mapped_ != nullptr) mapped_.swap(next);
    return next;
  }

 private:
  mutable Mutex mutex_;
  std::shared_ptr<Mapped> mapped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hashery::mapped
