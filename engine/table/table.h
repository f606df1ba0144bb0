#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/session_info.h"
#include "engine/index/index.h"
#include "engine/index/occurrences.h"
#include "engine/table/batches.h"
#include "engine/table/columns.h"
#include "engine/table/counts/admission.h"
#include "engine/table/counts/frequency.h"
#include "engine/table/expiry.h"
#include "engine/table/recency.h"
#include "engine/table/row_store.h"
#include "engine/table/shared_arrays.h"

namespace hashery {

// A random number that stays the same while the process runs, for scratch hash tables.
uint64_t ProcessSeed();

struct TableOptions {
  // With a random seed.
  static TableOptions Default();

  IndexOptions index;
  ExpiryClock clock = WallTime;
  // Off, the table reserves nothing until GrowAfterLoad.
  bool reserve_capacity = true;
  // Asked before the table grows to so many bytes, beside its definition's own limit.
  std::function<absl::Status(int64_t)> may_grow_to;
};

// A hash table on one device. Every operation is deterministic: its results are those of applying
// the elements one at a time, in order, on any device and under any index. Each takes all the
// memory that it needs before it changes anything, so one that fails leaves the table as it was.
//
// Outputs are ready after the device's next Wait. Like its device, a table serves one thread at a
// time.
class Table {
 public:
  static absl::StatusOr<std::unique_ptr<Table>> Create(
      Device& device, const TableSpec& spec, const TableOptions& options = TableOptions::Default());

  const TableSpec& spec() const { return spec_; }
  const Index& index() const { return *index_; }
  Index& index() { return *index_; }
  const RowStore& rows() const { return rows_; }
  int64_t size() const { return rows_.size(); }
  // Without the probe lengths.
  TableStats stats() const;
  // Null unless `admit_after` is above 1.
  const Candidates* candidates() const { return candidates_ ? &*candidates_ : nullptr; }
  Candidates* candidates() { return candidates_ ? &*candidates_ : nullptr; }
  // 0 unless the table evicts by frequency.
  int64_t frequency_clock() const { return frequency_ ? frequency_->clock() : 0; }

  // insert.cc. Returns the number of keys evicted. A batch of several requests that would have to
  // evict, forget candidates or age counts is refused, since those happen between requests.
  absl::StatusOr<int64_t> Insert(const InsertBatch& batch);
  // For steps that insert into several tables at once. Grows the table or evicts for `count` absent
  // keys, makes their rows live, and changes the candidates. The caller must fill the rows, add
  // them to the index, and call NoteInsert once the keys have their rows.
  absl::StatusOr<RowSequence> TakeNewRows(int64_t count, const NamedRows& named,
                                          const Candidates::Change& change);
  // Tells eviction and expiry that inserts have named these rows. The caller runs the counter.
  void NoteInsert(const NamedRows& named, Frequency::Counter& counter);

  // import.cc
  absl::Status Import(const ImportBatch& batch);

  // table.cc
  absl::Status Find(const FindBatch& batch);
  // Whether a find of these columns, into aligned outputs, never reads back the rows that it
  // writes.
  static bool FindOnlyWrites(const Device& device, const TableSpec& spec,
                             std::span<const int> columns);
  // Tells eviction that one request has read these rows, as a find does. Negative ones are ignored.
  void NoteUse(const int32_t* rows, int64_t count) {
    if (recency_ && !is_frozen_) recency_->Stamp({rows, count});
  }
  absl::Status Erase(const EraseBatch& batch);
  // Erases `count` distinct live rows, which `list` writes to the device memory that it is given.
  absl::Status EraseRows(int64_t count, absl::FunctionRef<void(uint32_t*)> list);
  // `asked` may be output.rows.
  void ReadRows(const int64_t* asked, int64_t count, const RowsOutput& output);
  // Lists the first `most` live rows from `first` up to `end`, and returns how many it listed.
  absl::StatusOr<int64_t> ListRows(int64_t first, int64_t end, int64_t most, int64_t* rows);

  // upkeep.cc. The owner calls Expire between requests. If there are keys to erase, it first tells
  // `prepare` how many, and leaves them for the next sweep if that fails.
  using PrepareErase = absl::FunctionRef<absl::Status(int64_t count)>;
  absl::Status Expire(PrepareErase prepare);
  absl::Status Reserve(int64_t capacity);
  absl::Status Shrink();
  absl::Status SetIndex(IndexKind kind);
  absl::StatusOr<std::vector<int64_t>> ProbeLengths();
  // Returns to the state of a new table.
  void Clear();

  // load.cc, for a new table, which serves nothing else until FinishLoad. A failure leaves it unfit
  // for use. Rows and values are in host memory, and must stay there until the device's next Wait.
  // What a user sent leaves memory free as growth does.
  enum class LoadSource : uint8_t { kDataDirectory, kUser };
  absl::Status GrowForLoad(int64_t end, LoadSource source);
  absl::Status LoadRange(int array, int64_t first, std::span<const std::byte> values);
  // `rows` are uint32. Of several entries for one row, the last stays.
  absl::Status LoadListed(int array, std::span<const std::byte> rows,
                          std::span<const std::byte> values);
  absl::Status FinishLoad(const RowLayout& layout, LoadSource source);
  // A loaded table takes the least memory, so that whatever fitted before does again. This gives it
  // an index of the usual size if it can, and its initial capacity. A failure leaves it fit for
  // use.
  absl::Status GrowAfterLoad();

  // upkeep.cc, for a table that serves or is being loaded. A column that equals a present one keeps
  // its values, even if it moves, and any other holds its default in every row. A call's source is
  // kUser.
  absl::Status SetColumns(const std::vector<ColumnSpec>& columns, LoadSource source);

  // load.cc, for repeating another table's writes on one that serves. New rows are made live, then
  // filled by LoadRange or LoadListed, and then indexed. `rows` are uint32, in host memory.
  absl::Status TakeRows(int64_t count);
  absl::Status ExtendRows(int64_t end, int64_t added_keys);
  // The rows listed, or if none are, `count` from `first` on.
  absl::Status IndexRows(std::span<const std::byte> rows, int64_t first, int64_t count);
  absl::Status ReleaseRows(std::span<const std::byte> rows, bool have_keys);
  // Before such a table takes writes of its own: eviction and expiry go on from the rows' stamps.
  absl::Status ResumeWrites();
  void SetTotals(int64_t evicted, int64_t expired) {
    evicted_ = evicted;
    expired_ = expired;
  }
  void SetFrequencyClock(int64_t clock) {
    if (frequency_) frequency_->set_clock(clock);
  }
  void SetSteps(int column, int64_t steps) { spec_.columns[column].steps = steps; }

  // sharing.cc. Nothing in a frozen table expires, and its reads leave no trace. Its owner must not
  // change it in any other way.
  bool is_frozen() const { return is_frozen_; }
  // To thaw, it copies the memory that others still hold from Share.
  absl::Status SetFrozen(bool frozen);
  // For a frozen table. The first call moves its arrays to pages that hold nothing else.
  absl::StatusOr<SharedArrays> Share();
  bool is_shared() const { return is_shared_; }

  // changes.cc. session/tracker.h says how changes are tracked.
  absl::Status AddNote(const ChangeNote& note) { return rows_.AddNote(note); }
  // Of a batch's rows, or with `inserted`, of those that it added.
  void SetRowVersions(const int64_t* rows, const bool* inserted, int64_t count, int64_t version);
  void SetRowVersions(const RowSequence& rows, int64_t count, int64_t version);
  struct ErasedKeys {
    bool is_whole() const { return bytes <= memory.bytes(); }

    Buffer<std::byte> memory;  // Pinned.
    int64_t bytes = 0;         // Of all the keys, even if they do not fit.
  };
  // For as long as `erased` lives, it gets each key that is erased, evicted or expired.
  void CopyErasedKeysTo(std::weak_ptr<ErasedKeys> erased) { erased_keys_ = std::move(erased); }
  // Lists up to `most` rows that were written after a version, and returns how many. It looks from
  // `next` up to `end`, and moves `next` past the rows that it has looked at.
  absl::StatusOr<int64_t> ListWrittenRows(int64_t since, int64_t& next, int64_t end, int64_t most,
                                          int64_t* rows);
  // Copies each absent key once, and returns how many there are. This is no use of the others.
  absl::StatusOr<int64_t> CopyAbsentKeys(const void* keys, int64_t count, void* absent);
  struct List {
    Buffer<uint32_t> entries;
    int64_t count = 0;
  };
  // Lists the rows of the keys that are not among the `spared`. EraseRows then cannot fail for
  // them.
  absl::StatusOr<List> PrepareToErase(const void* keys, int64_t count, const void* spared,
                                      int64_t spared_count);

 private:
  Table(Device& device, const TableSpec& spec, const TableOptions& options);

  Keys KeysAt(const void* data) const;
  ColumnAccess KeyColumn() const;
  ColumnAccess Column(int number) const;
  int64_t size_limit() const;
  int64_t initial_capacity() const { return std::min(spec_.capacity, size_limit()); }
  absl::Status CheckKeysDiffer();
  // All but the last, and only for a table that evicts.
  absl::StatusOr<Buffer<int64_t>> UploadRequestEnds(RequestEnds request_ends);
  void ReadColumns(const PlacedKeys& batch, std::span<const ColumnOutput> outputs) const;
  void RemoveListedRows(int64_t count);
  // Releases the listed rows, whose keys have left the index.
  void ReleaseKeys(int64_t count);
  // As table_steps::ListDistinctKeys.
  absl::StatusOr<List> ListDistinct(const void* keys, int64_t skipped, int64_t count, bool present);

  bool FitsEvenIfAllAreNew(int64_t count) const;
  // Makes `admission` decide on the batch, and takes the memory for the change.
  absl::StatusOr<KeyAdmission::Decision> Admit(const InsertBatch& batch, KeyAdmission& admission);
  // The same for keys that are to have no count, since they get a row at once or are erased.
  absl::StatusOr<Candidates::Change> PrepareToForget(const void* keys, int64_t count,
                                                     KeyAdmission& admission);
  absl::Status ReserveCandidates(const Candidates::Change& change);
  void ChangeCandidates(const Candidates::Change& change);
  absl::StatusOr<int64_t> EvictFor(const InsertBatch& batch, std::optional<int64_t> admitted,
                                   Occurrences& occurrences);
  // `named` has `present` distinct rows. Returns the number of keys evicted.
  absl::StatusOr<int64_t> Evict(const NamedRows& named, int64_t present, int64_t added,
                                const RowsOutput* evicted);
  absl::StatusOr<PlacedKeys> PlaceKeys(const InsertBatch& batch, bool claim,
                                       Occurrences& occurrences);
  absl::StatusOr<PlacedKeys> PlaceAdmittedKeys(const InsertBatch& batch,
                                               const KeyAdmission& admission);
  RowSequence Take(int64_t count);
  absl::StatusOr<int64_t> NumberNewKeys(const InsertBatch& batch, Occurrences& occurrences);
  void WriteColumns(const PlacedKeys& placed, const InsertBatch& batch, Occurrences& occurrences,
                    std::optional<Sorter<uint32_t>>& sorter);
  void StampWrite(const NamedRows& named);

  absl::Status ReserveColumn(GrowableBuffer& values, int64_t width, LoadSource source) const;
  absl::Status WriteDefaults(const ColumnSpec& column, std::byte* values);
  absl::StatusOr<std::unique_ptr<Index>> NewIndex(IndexKind kind, int64_t capacity) const;
  // The same if the limits allow it beside so many rows.
  absl::StatusOr<std::unique_ptr<Index>> NewIndexWithin(IndexKind kind, int64_t capacity,
                                                        int64_t rows) const;
  absl::Status UseIndex(std::unique_ptr<Index> index);
  // The free list grows only as keys are erased, which is just what a full table must be able to
  // do.
  static int64_t SpareBytesFor(int64_t rows) { return rows * int64_t{sizeof(uint32_t)}; }
  // For `added` more keys, after `evicted` have gone, in rows below `end`.
  absl::Status GrowFor(int64_t added, int64_t evicted, int64_t end);
  absl::Status ReserveRows(int64_t end, const Index& index);
  // Whether the table may grow to this many rows beside an index of this size.
  absl::Status CheckMemoryLimit(int64_t rows, int64_t index_bytes) const;

  // What a reader needs, in the order of SharedArrays::arrays.
  struct ReadArray {
    GrowableBuffer* memory = nullptr;
    int64_t used_bytes = 0;
    int64_t row_bytes = 0;  // 0 for the index.
  };
  std::vector<ReadArray> ReadArrays();
  absl::Status Unshare();

  Device& device_;
  TableSpec spec_;
  const ColumnSpec key_column_;
  const IndexOptions index_options_;
  const std::function<absl::Status(int64_t)> may_grow_to_;
  RowStore rows_;
  std::unique_ptr<Index> index_;
  std::optional<Recency> recency_;
  std::optional<Frequency> frequency_;
  std::optional<Expiry> expiry_;
  std::optional<Candidates> candidates_;
  std::weak_ptr<ErasedKeys> erased_keys_;
  int64_t evicted_ = 0;
  int64_t expired_ = 0;
  bool is_frozen_ = false;
  bool is_shared_ = false;
};

}  // namespace hashery
