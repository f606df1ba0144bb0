#include "engine/library/table_view.h"

#include <vector>

#include "engine/library/internal/arguments.h"
#include "engine/mapped/mapped_table.h"

namespace hashery::engine {
namespace {

struct Received final : PageReceiver {
  absl::Status Begin(const SessionInfo& table, absl::string_view layout, int lease) override {
    info = table;
    std::erase_if(info.table.columns, [](const ColumnSpec& column) { return column.is_state; });
    HASHERY_ASSIGN_OR_RETURN(memory, mapped::MappedTable::Begin(layout, lease));
    return absl::OkStatus();
  }
  absl::Status AddPiece(int descriptor) override { return memory->AddPiece(descriptor); }

  SessionInfo info;
  std::unique_ptr<mapped::MappedTable> memory;
};

absl::StatusOr<std::shared_ptr<const Received>> Receive(const PageSender& send) {
  auto received = std::make_shared<Received>();
  HASHERY_RETURN_IF_ERROR(send(*received));
  return received;
}

}  // namespace

struct TableView::State {
  State(PageSender sender, std::shared_ptr<const Received> first)
      : send(std::move(sender)), current(std::move(first)) {}

  const PageSender send;
  mapped::Current<const Received> current;
};

absl::StatusOr<TableView> TableView::MapFrom(PageSender send) {
  HASHERY_ASSIGN_OR_RETURN(auto first, Receive(send));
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

absl::Status TableView::Refresh() const {
  HASHERY_RETURN_IF_ERROR(state_->current.Get().status());
  HASHERY_ASSIGN_OR_RETURN(auto next, Receive(state_->send));
  state_->current.Replace(std::move(next));
  return absl::OkStatus();
}

void TableView::Close() const { state_->current.Replace(nullptr); }

}  // namespace hashery::engine
