#include "engine/library/table_view.h"

#include <string>
#include <vector>

#include "engine/core/internal/mutex.h"
#include "engine/library/internal/arguments.h"
#include "engine/mapped/mapped_table.h"

namespace hashery::engine {

struct ReceivedTable {
  SessionInfo info;
  std::string layout;
  std::unique_ptr<mapped::MappedTable> memory;
};

namespace {

class Receiver final : public PageReceiver {
 public:
  // Gives null if the server's table is still `present`.
  static absl::StatusOr<std::shared_ptr<const ReceivedTable>> Receive(
      const PageSender& send, const ReceivedTable* present) {
    Receiver receiver(present);
    const absl::Status status = send(receiver);
    if (receiver.is_unchanged_) return nullptr;
    HASHERY_RETURN_IF_ERROR(status);
    return std::make_shared<const ReceivedTable>(std::move(receiver.received_));
  }

  absl::Status Begin(const SessionInfo& table, absl::string_view layout, int lease) override {
    // The layout has the index's random seed, and so tells one run of a server from another.
    is_unchanged_ = present_ != nullptr && table.id == present_->info.id &&
                    table.version == present_->info.version && layout == present_->layout;
    if (is_unchanged_) return absl::AlreadyExistsError("the view needs no pieces");
    received_ = {table, std::string(layout)};
    std::erase_if(received_.info.table.columns,
                  [](const ColumnSpec& column) { return column.is_state; });
    HASHERY_ASSIGN_OR_RETURN(received_.memory, mapped::MappedTable::Begin(layout, lease));
    return absl::OkStatus();
  }
  absl::Status AddPiece(int descriptor) override { return received_.memory->AddPiece(descriptor); }

 private:
  explicit Receiver(const ReceivedTable* present) : present_(present) {}

  const ReceivedTable* const present_;
  ReceivedTable received_;
  bool is_unchanged_ = false;
};

}  // namespace

struct TableView::State {
  State(PageSender sender, std::shared_ptr<const ReceivedTable> first)
      : send(std::move(sender)), current(std::move(first)) {}

  const PageSender send;
  mapped::Current<const ReceivedTable> current;
  // Otherwise a slow refresh could put an older table in the place of a newer one.
  Mutex refreshing;
};

absl::StatusOr<TableView> TableView::MapFrom(PageSender send) {
  HASHERY_ASSIGN_OR_RETURN(auto first, Receiver::Receive(send, /*present=*/nullptr));
  return TableView(std::make_shared<State>(std::move(send), std::move(first)));
}

absl::StatusOr<SessionInfo> TableView::Describe() const {
  HASHERY_ASSIGN_OR_RETURN(const auto table, state_->current.Get());
  return table->info;
}

absl::StatusOr<int> TableView::Gpu() const {
  HASHERY_ASSIGN_OR_RETURN(const auto table, state_->current.Get());
  return table->memory->pages().gpu();
}

absl::Status TableView::Find(const FindArgs& args, Stream stream) const {
  HASHERY_ASSIGN_OR_RETURN(const auto table, state_->current.Get());
  const TableSpec& spec = table->info.table;
  library::Arguments given(table->memory->pages());
  mapped::FindCall call{given.List("keys", args.keys, spec.key), given.count()};
  if (args.rows) call.rows = given.Output("rows", args.rows);
  const std::vector<ColumnOutput> columns = given.Outputs(spec, args.columns);
  HASHERY_RETURN_IF_ERROR(given.status());
  call.columns = columns;
  return table->memory->Find(call, stream);
}

absl::Status TableView::Pool(const PoolArgs& args, Stream stream) const {
  if (args.insert) return InvalidArgument("insert: a view cannot add keys");
  HASHERY_ASSIGN_OR_RETURN(const auto table, state_->current.Get());
  library::Arguments given(table->memory->pages());
  HASHERY_ASSIGN_OR_RETURN(const embedding::Lookup lookup, given.Lookup(table->info.table, args));
  return table->memory->Pool(
      {.bags = lookup.bags, .result = lookup.result, .result_dtype = lookup.result_dtype}, stream);
}

absl::StatusOr<bool> TableView::Refresh() const {
  const MutexLock lock(state_->refreshing);
  HASHERY_ASSIGN_OR_RETURN(const auto present, state_->current.Get());
  HASHERY_ASSIGN_OR_RETURN(auto next, Receiver::Receive(state_->send, present.get()));
  if (next == nullptr) return false;
  state_->current.Replace(std::move(next));
  return true;
}

void TableView::Close() const { state_->current.Replace(nullptr); }

}  // namespace hashery::engine
