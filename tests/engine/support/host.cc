#include "tests/engine/support/host.h"

#include <thread>

#include "engine/storage/definition.h"
#include "engine/verbs/grid/scan_voxels.h"
#include "engine/verbs/upkeep/clear.h"

namespace hashery {

static std::string Text(int64_t number) { return absl::StrCat(number); }
std::string Text(const TensorView& tensor) {
  return tensor.type.ToString() + Tensor::CopyOf(tensor).data;
}
static std::string Text(const std::vector<ColumnView>& columns) {
  std::string text;
  for (const ColumnView& column : columns) text += column.name + Text(column.values);
  return text;
}
template <typename Value>
static std::string Text(const std::optional<Value>& value) {
  return value ? Text(*value) : "none";
}

namespace {

template <typename... Parts>
std::string Join(const Parts&... parts) {
  return ((Text(parts) + ";") + ...);
}

template <typename Result, typename Request>
std::future<Answer> Submit(Runtime& runtime, const Request& request) {
  return Ask<Result>([&](auto done) { runtime.Submit(request, done); }, AnswerOf<Result>);
}

template <typename ScanVerb>
Answer ReadAll(Runtime& runtime, const std::string& name, const ScanVerb& scan = {}) {
  using Page = typename ScanVerb::Result;
  HASHERY_ASSIGN_OR_RETURN(const auto pages, runtime.Scan({name}, scan));
  const auto next = [&](auto done) { pages->Next(done, {}); };
  const auto unless_last = [](const absl::StatusOr<Page>& page) {
    return page.ok() && page->rows.length() == 0 ? "" : AnswerOf(page);
  };
  for (std::string text;;) {
    HASHERY_ASSIGN_OR_RETURN(const std::string page, Ask<Page>(next, unless_last).get());
    if (page.empty()) return text;
    text += page;
  }
}

// Optimizers' state too.
verbs::ScanRows ScanOfEveryColumn(const TableSpec& spec) {
  std::vector<std::string> names;
  names.reserve(spec.columns.size());
  for (const ColumnSpec& column : spec.columns) names.push_back(column.name);
  return {names};
}

std::string DefinitionOf(const SessionInfo& info) {
  std::string bytes;
  FrameWriter frames(FrameWriter::AppendingTo(bytes));
  SessionSpec spec = SessionSpec::Of(info.table);
  if (info.kind == SessionKind::kGrid) spec = SessionSpec::Of(info.grid);
  if (info.kind == SessionKind::kOccupancy) spec = SessionSpec::Of(info.occupancy);
  spec.frozen = info.frozen;
  frames.Add(EncodeDefinition(spec)).IgnoreError();
  frames.Flush().IgnoreError();
  return bytes;
}

}  // namespace

std::string Text(std::monostate /*nothing*/) { return ""; }
std::string Text(const RowBatchView& batch) { return Join(batch.rows, batch.keys, batch.columns); }
std::string Text(const verbs::VoxelBatchView& batch) {
  return Join(batch.rows, batch.coords, batch.counts, batch.centroids, batch.times, batch.features,
              batch.distances);
}
std::string Text(const TableResult& result) {
  return Join(result.rows, result.changed, result.columns, result.evicted);
}
std::string Text(const verbs::Update::Result& result) { return Text(result.updated); }
std::string Text(const TableStats& stats) {
  return Join(stats.size, stats.end_row, stats.candidates);
}
std::string Text(const SessionInfo& info) {
  return Join(info.size, info.end_row, info.evicted, info.expired);
}
std::string Text(const InsertedPoints& counts) {
  return Join(counts.points_kept, counts.new_voxels, counts.non_finite_points,
              counts.out_of_range_points, counts.non_finite_values);
}
std::string Text(const MergedVoxels& counts) { return Join(counts.voxels, counts.new_voxels); }
std::string Text(const verbs::EraseVoxels::Result& result) {
  return Join(result.count, result.erased);
}
std::string Text(const InsertedScan& counts) {
  return Join(counts.rays, counts.cut_rays, counts.non_finite_points, counts.near_points,
              counts.hit_cells, counts.missed_cells);
}
std::string Text(const verbs::EraseCells::Result& result) { return Join(result.count); }
std::string Text(const verbs::ScanCells::Result& page) {
  return Join(page.cells.coords, page.cells.log_odds);
}
std::string Text(const VoxelizeResult& result) {
  const Dropped& dropped = result.dropped;
  return Join(result.voxel_coords, result.batch_splits, result.point_indices,
              result.point_row_splits, result.point_voxels, result.counts, result.voxels,
              result.means, dropped.non_finite_points, dropped.out_of_range_points,
              dropped.max_voxels_points, dropped.max_points_per_voxel_points, dropped.voxels);
}

void TableRequest::SubmitTo(Runtime& runtime, const Callback<TableResult>& done) const {
  const verbs::Envelope envelope{name, id, Shard(), caller};
  if (verb == Verb::kFind)
    return runtime.Submit(envelope, verbs::Find{keys, returned_columns}, done);
  if (verb == Verb::kErase) return runtime.Submit(envelope, verbs::Erase{keys}, done);
  runtime.Submit(
      envelope,
      verbs::Insert{keys, columns, on_conflict, on_missing, return_evicted, returned_columns},
      done);
}

absl::StatusOr<std::unique_ptr<Host>> Host::Start(Device& device, FileSystem& files,
                                                  const RuntimeOptions& options) {
  auto host = std::make_unique<Host>();
  HASHERY_ASSIGN_OR_RETURN(host->directory_, DataDirectory::Open(kPath, files));
  host->runtime_ = std::make_unique<Runtime>(device, *host->directory_, options);
  HASHERY_RETURN_IF_ERROR(host->runtime_->Recover());
  return host;
}

Answer Host::Create(const CreateRequest& request) {
  return Submit<SessionInfo>(*runtime_, request).get();
}

Answer Host::Clear(const std::string& name, const RequestId& id) {
  return Send({name, id}, verbs::Clear()).get();
}

Answer Host::Rename(const std::string& name, const std::string& new_name) {
  return Ask<SessionInfo>(
             [&](auto done) { runtime_->Submit(RenameRequest{name, new_name, true}, done); },
             AnswerOf<SessionInfo>)
      .get();
}

Answer Host::Delete(const std::string& name) {
  return Ask<std::monostate>([&](auto done) { runtime_->Delete(name, done); },
                             AnswerOf<std::monostate>)
      .get();
}

Answer Host::Snapshot(const std::string& name) { return AnswerOf(runtime_->Snapshot(name)); }

Answer Host::Backup(const std::string& name) {
  HASHERY_ASSIGN_OR_RETURN(hashery::Backup backup, runtime_->BeginBackup(name));
  std::string bytes;
  HASHERY_RETURN_IF_ERROR(std::move(backup).WriteTo([&](Bytes piece) {
    AppendBytes(bytes, piece);
    return absl::OkStatus();
  }));
  return bytes;
}

Answer Host::Restore(const std::string& name, const std::string& backup) {
  HASHERY_ASSIGN_OR_RETURN(const std::unique_ptr<Upload> upload,
                           runtime_->BeginRestore(name, true));
  HASHERY_RETURN_IF_ERROR(upload->Write(BytesIn(backup)));
  return AnswerOf(upload->Finish());
}

std::future<Answer> Host::Send(const TableRequest& request) {
  return Ask<TableResult>([&](auto done) { request.SubmitTo(*runtime_, done); },
                          AnswerOf<TableResult>);
}
std::future<Answer> Host::Send(const VoxelizeRequest& request) {
  return Submit<VoxelizeResult>(*runtime_, request);
}

std::promise<void> Host::Hold(const std::string& name) {
  std::promise<void> release;
  const auto holding = std::make_shared<std::promise<void>>();
  runtime_->Submit({name}, verbs::GetStats(),
                   [holding, released = release.get_future().share()](const auto& /*stats*/) {
                     holding->set_value();
                     released.wait();
                   });
  holding->get_future().wait();
  return release;
}

Answer Host::Dump(const std::string& name) {
  // A scan goes as far as the description says, which this brings up to date.
  HASHERY_ASSIGN_OR_RETURN(const std::string stats, Send({name}, verbs::GetStats()).get());
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo info, runtime_->Describe(name));
  const auto read = [&] {
    // The tests' maps fit in one page.
    if (info.kind == SessionKind::kOccupancy) return Send({name}, verbs::ScanCells()).get();
    if (info.kind == SessionKind::kGrid) return ReadAll<verbs::ScanVoxels>(*runtime_, name);
    return ReadAll(*runtime_, name, ScanOfEveryColumn(info.table));
  };
  HASHERY_ASSIGN_OR_RETURN(const std::string rows, read());
  return Text(info) + stats + DefinitionOf(info) + rows;
}

Sessions Host::DumpAll() {
  Sessions sessions;
  const std::vector<SessionInfo> all = runtime_->List().value();
  for (const SessionInfo& info : all) {
    const Answer dump = UntilAvailable([&] { return Dump(info.name); });
    sessions[info.name] = dump.ok() ? *dump : dump.status().ToString();
  }
  return sessions;
}

Answer UntilAvailable(const std::function<Answer()>& attempt) {
  Answer answer = attempt();
  for (int tries = 0; tries < 60000 && absl::IsUnavailable(answer.status()); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    answer = attempt();
  }
  return answer;
}

}  // namespace hashery
