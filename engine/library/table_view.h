#pragma once

// A server's frozen table, mapped into this process. Lookups give the server's results, with no
// call to it.
//
//   const hashery::TableHandle users = client.OpenTable("users").value();
//   const auto view = hashery::engine::TableView::Map(users).value();
//   view.Pool({.keys = ids, .values = vectors}, stream);

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/core/page_receiver.h"
#include "engine/core/session_info.h"
#include "engine/library/table.h"

namespace hashery::engine {

// Copies share it, and any number of threads may call at once. It shows the same table until
// Refresh or Close, whatever becomes of that table or its server.
class TableView {
 public:
  // `table` is a TableHandle of the client. Its server must be on this host.
  template <typename Handle>
  static absl::StatusOr<TableView> Map(Handle table) {
    return MapFrom([table = std::move(table)](PageReceiver& to) { return table.SendPages(to); });
  }

  // The table as it was mapped, without optimizers' state.
  absl::StatusOr<SessionInfo> Describe() const;
  // The number of the table's GPU in this process, or -1 for the CPU. Arrays must be there.
  absl::StatusOr<int> Gpu() const;

  // On a GPU these only launch a kernel on the stream, so a CUDA graph can capture them.
  absl::Status Find(const FindArgs& args, Stream stream = nullptr) const;
  // It cannot insert. On a GPU, bad row splits give no error: their bags are NaN.
  absl::Status Pool(const PoolArgs& args, Stream stream = nullptr) const;

  // Moves to the table that has the name now, and says whether that was a change. After an error
  // the view is as it was. A graph keeps the table that it captured.
  absl::StatusOr<bool> Refresh() const;
  // This, and a refresh that moves, wait for this process's work on the GPU.
  void Close() const;

 private:
  struct State;

  explicit TableView(std::shared_ptr<State> state) : state_(std::move(state)) {}
  static absl::StatusOr<TableView> MapFrom(PageSender send);

  std::shared_ptr<State> state_;
};

}  // namespace hashery::engine
