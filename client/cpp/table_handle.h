#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/change_reader.h"
#include "client/cpp/column_selection.h"
#include "client/cpp/embeddings.h"
#include "client/cpp/future.h"
#include "client/cpp/page_reader.h"
#include "client/cpp/session_options.h"
#include "client/cpp/tensors.h"
#include "engine/core/page_receiver.h"
#include "engine/core/session_info.h"
#include "engine/core/table_spec.h"

// The client's calls on one table. proto/hashery/v1/table.proto describes each field.

namespace hashery {

namespace internal {
class OpenedSession;
class Publisher;
class Servers;
}  // namespace internal

struct InsertOptions {
  OnConflict on_conflict = OnConflict::kKeep;
  OnMissing on_missing = OnMissing::kInsert;
  // Columns to return as they are after the insert, which makes find-or-insert one call.
  // Such an insert cannot be split.
  ColumnSelection return_columns;
  bool return_evicted = false;
  // As in WriteOptions.
  bool allow_split = false;
  CUstream_st* stream = nullptr;
};

struct FindOptions {
  ColumnSelection columns = ColumnSelection::All();
  CUstream_st* stream = nullptr;  // As in ReadOptions.
};

struct ScanOptions {
  ColumnSelection columns = ColumnSelection::All();
  // The most rows in a page, or 0 for about 2 MiB of them.
  int64_t page_rows = 0;
};

struct ImportRowsOptions {
  // Raises the table's end_row to this afterwards, if it is lower.
  int64_t end_row = 0;
  // As in WriteOptions.
  bool allow_split = false;
  CUstream_st* stream = nullptr;
};

// The part of a reply that holds columns' values.
struct ReplyColumns {
  std::vector<NamedTensor> columns;

  // A column's values, or null if the reply has no such column.
  const SharedTensor* column(absl::string_view name) const {
    return internal::FindNamed(columns, name);
  }
};

// Whole rows of a table.
struct RowsReply : ReplyColumns {
  SharedTensor rows;  // int64[n]
  SharedTensor keys;

  // What ImportRows takes.
  RowBatchView view() const;
};

struct InsertReply : ReplyColumns {
  SharedTensor rows;                 // int64[n], with -1 for a key that was skipped.
  SharedTensor inserted;             // bool[n]
  std::optional<RowsReply> evicted;  // With return_evicted.
};

// A key that is absent has each column's default.
struct FindReply : ReplyColumns {
  SharedTensor rows;  // int64[n], with -1 for a key that is absent.

  // On the GPU it copies that one row to the host, which is slow. It throws
  // absl::BadStatusOrAccess if that fails or the position is out of range.
  bool found(int64_t position) const { return internal::RowAt(rows, position).value() >= 0; }
};

struct EraseReply {
  SharedTensor erased;  // bool[n]
};

using ScanReader = PageReader<RowsReply>;

// A page of a delta: the rows that were written, and the keys that were erased, evicted or expired.
struct RowChanges : RowsReply {
  SharedTensor erased;
};

using RowChangeReader = ChangeReader<RowChanges>;

// A table on a server, or sharded over several. It is cheap to copy, safe to use from many threads
// at once, and may outlive the Client that gave it. Each call goes to whichever table has the name
// then. Keys and values must have exactly the table's dtypes.
//
// If the server has lost writes that the handle or a copy made or read, as a table without a log
// does in a crash, one call gives kDataLoss and is not applied. Later calls go on with what is
// there.
class TableHandle {
 public:
  const std::string& name() const;
  // These two are as of when the table was opened, or the handle last learned of a change of
  // columns. With shards, they are those of the whole. Only the description has optimizer state and
  // steps.
  const SessionInfo& description() const;
  const TableSpec& spec() const;
  // A copy whose calls have this in place of ConnectOptions::timeout.
  TableHandle WithTimeout(std::optional<std::chrono::milliseconds> timeout) const;

  // `columns` may be any of the table's. A new row holds the default in the others.
  absl::StatusOr<InsertReply> Insert(const TensorInput& keys, const ColumnInputs& columns = {},
                                     const InsertOptions& options = {}) const;
  absl::StatusOr<FindReply> Find(const TensorInput& keys, const FindOptions& options = {}) const;
  absl::StatusOr<EraseReply> Erase(const TensorInput& keys, const WriteOptions& options = {}) const;

  // Reads rows by their int64 numbers. One that holds no key comes back as -1, with zeros.
  absl::StatusOr<RowsReply> ReadRows(const TensorInput& rows,
                                     const FindOptions& options = {}) const;
  // Starts reading the table in row order, while other calls go on. The server's refusal, such as
  // of an unknown column, comes from the reader's first Next. Shards are read one after another.
  absl::StatusOr<ScanReader> Scan(const ScanOptions& options = {}) const;
  // Starts reading what has changed since the version() of an earlier delta, or if that is empty,
  // every row. The table needs `track_changes`. kOutOfRange says to start again without a version.
  absl::StatusOr<RowChangeReader> Changes(absl::string_view since = {},
                                          const ScanOptions& options = {}) const;
  // Adds new keys at given rows, which must rise from at least the table's end_row.
  absl::Status ImportRows(const RowBatchView& batch, const ImportRowsOptions& options = {}) const;

  // Gives one vector for each bag of keys. A key that is absent counts as its default.
  absl::StatusOr<PoolReply> Pool(const TensorInput& keys, const Bags& bags = {},
                                 const PoolOptions& options = {}) const;
  // Sums each key's gradients, and applies the rule to its vector once. `gradients` has the shape
  // of what Pool gives for these bags. A key that is absent is skipped.
  absl::StatusOr<UpdateReply> Update(const TensorInput& keys, const TensorInput& gradients,
                                     const UpdateRule& rule, const Bags& bags = {},
                                     const UpdateOptions& options = {}) const;

  // The same calls, on the client's own threads and in no fixed order. A Pipeline keeps the order.
  FutureOf<InsertReply> InsertAsync(const TensorInput& keys, const ColumnInputs& columns = {},
                                    const InsertOptions& options = {}) const;
  FutureOf<FindReply> FindAsync(const TensorInput& keys, const FindOptions& options = {}) const;
  FutureOf<EraseReply> EraseAsync(const TensorInput& keys, const WriteOptions& options = {}) const;
  FutureOf<RowsReply> ReadRowsAsync(const TensorInput& rows, const FindOptions& options = {}) const;
  Future<absl::Status> ImportRowsAsync(const RowBatchView& batch,
                                       const ImportRowsOptions& options = {}) const;
  FutureOf<PoolReply> PoolAsync(const TensorInput& keys, const Bags& bags = {},
                                const PoolOptions& options = {}) const;
  FutureOf<UpdateReply> UpdateAsync(const TensorInput& keys, const TensorInput& gradients,
                                    const UpdateRule& rule, const Bags& bags = {},
                                    const UpdateOptions& options = {}) const;

  // The number of keys.
  absl::StatusOr<int64_t> Size() const;
  // Looks up every key, to measure the probe lengths.
  absl::StatusOr<TableStats> Stats() const;
  // These three move no key to another row, and leave the probe lengths out of their reply.
  absl::StatusOr<TableStats> Reserve(int64_t capacity) const;
  absl::StatusOr<TableStats> Shrink() const;
  absl::StatusOr<TableStats> SetIndex(IndexKind index) const;
  // Every row then holds the column's default. If it reaches only some shards, call it again.
  absl::Status AddColumn(const ColumnSpec& column) const;
  // Frees the column's memory and its name. If it reaches only some shards, call it again.
  absl::Status DropColumn(absl::string_view name) const;
  // Its optimizer's state moves too, unless `leave_state`.
  absl::Status MoveColumn(absl::string_view name, Placement to, bool leave_state = false) const;
  // A frozen table refuses writes, and its keys do not expire. If either call reaches only some
  // shards, call it again.
  absl::Status Freeze() const;
  absl::Status Thaw() const;
  // What engine::TableView::Map calls, to get the memory of a frozen table on this host.
  absl::Status SendPages(PageReceiver& receiver) const;
  // Client::Rename, but never of a table that has lost what this handle wrote. The handle keeps its
  // name.
  absl::Status Rename(absl::string_view new_name, const RenameOptions& options = {}) const;

 private:
  friend class Client;
  friend class Pipeline;
  friend class internal::Publisher;
  TableHandle(std::shared_ptr<const internal::Servers> servers,
              std::shared_ptr<const internal::OpenedSession> opened)
      : servers_(std::move(servers)), opened_(std::move(opened)) {}

  std::shared_ptr<const internal::Servers> servers_;
  std::shared_ptr<const internal::OpenedSession> opened_;
};

}  // namespace hashery
