#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/core/internal/names.h"
#include "engine/core/internal/wall_clock.h"
#include "engine/transfer/inputs.h"
#include "engine/transfer/staging.h"
#include "engine/verbs/grid_jobs.h"
#include "engine/verbs/session_job.h"
#include "engine/verbs/validation.h"
#include "engine/voxel/grid.h"

namespace hashery {
namespace {

absl::Status CheckFeatureNames(const std::vector<std::string>& given, const GridSpec& grid) {
  if (given.empty() || std::ranges::equal(given, grid.features, {}, {}, &FeatureSpec::name)) {
    return absl::OkStatus();
  }
  const auto add_given = [](std::string* text, const std::string& name) { *text += Quoted(name); };
  const auto add_own = [](std::string* text, const FeatureSpec& own) { *text += Quoted(own.name); };
  const auto shown = std::span(given).first(std::min<size_t>(given.size(), kMaxFeatures + 1));
  return absl::FailedPreconditionError(absl::StrCat(
      "features: the points have ", absl::StrJoin(shown, ", ", add_given), ", but the grid has ",
      grid.features.empty() ? "none" : absl::StrJoin(grid.features, ", ", add_own),
      "; if it has been replaced, open it again, and give the columns in its order"));
}

// Makes the change, and gives its result as it is kept. The first answer and any repeat are both
// read from that.
absl::StatusOr<KeptResult> Insert(JobContext& context, Session& session, Table& table,
                                  const InsertPointsRequest& request, const void* points) {
  Device& device = context.device;
  Grid grid(device, *session.definition().grid, table);
  HASHERY_ASSIGN_OR_RETURN(LocatedPoints located,
                           grid.Locate(PointsAt(request.points.type, points), request.options));
  const InsertedPoints& counts = located.counts;
  HASHERY_ASSIGN_OR_RETURN(Recorder recorder,
                           session.BeginWrite({.elements = counts.points_kept,
                                               .updates = true,
                                               .results = 1,
                                               .result_bytes = kKeptResultOverhead}));
  HASHERY_RETURN_IF_ERROR(grid.Add(located, request.options.time.value_or(SecondsSince1970())));
  HASHERY_RETURN_IF_ERROR(recorder.Inserted(located.rows.data(), located.inserted.data(),
                                            table.rows().arrays().all() & ~ArrayBit(kKeyArray)));
  HASHERY_RETURN_IF_ERROR(device.Wait());
  KeptResult kept = KeepResult({WriteKind::kInsertPoints, request.points.length()},
                               {counts.points_kept, counts.new_voxels, counts.non_finite_points,
                                counts.out_of_range_points, counts.non_finite_values});
  recorder.Remember(request.id, kept);
  session.Commit(recorder);
  return kept;
}

absl::StatusOr<KeptResult> Erase(JobContext& context, Session& session, Table& table,
                                 const EraseVoxelsRequest& request, const void* cells) {
  Device& device = context.device;
  const int64_t length = request.cells ? request.cells->length() : 0;
  const int64_t size_before = table.size();
  HASHERY_ASSIGN_OR_RETURN(const Staging erased, Staging::Create(context, {length}));
  Recorder recorder;
  const auto prepare = [&](int64_t most) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(
        recorder,
        session.BeginWrite(
            {.released = most, .results = 1, .result_bytes = kKeptResultOverhead + length}));
    return absl::OkStatus();
  };
  if (request.cells) {
    HASHERY_RETURN_IF_ERROR(prepare(std::min(length, size_before)));
    HASHERY_RETURN_IF_ERROR(table.Erase({cells, length, erased.on_device<bool>(0)}));
  } else {
    Grid grid(device, *session.definition().grid, table);
    HASHERY_RETURN_IF_ERROR(grid.Erase(request.filter, prepare).status());
  }
  recorder.Erased();
  erased.Download();
  HASHERY_RETURN_IF_ERROR(device.Wait());
  KeptResult kept = KeepResult({WriteKind::kEraseVoxels, length}, {size_before - table.size()},
                               erased.View(0, {DType::kBool}, 0, length).data);
  recorder.Remember(request.id, kept);
  session.Commit(recorder);
  return kept;
}

// A job that uploads `input` and calls `change`, unless the request is a repeat, and answers with
// what `read` makes of the kept result.
template <typename Request, typename Result, typename Change, typename Read>
absl::StatusOr<std::unique_ptr<Job>> NewWrite(JobContext& context,
                                              const std::shared_ptr<Session>& session,
                                              const Request& request, const Callback<Result>& done,
                                              const WriteShape& shape, TensorView input,
                                              bool is_open_ended, Change change, Read read) {
  HASHERY_RETURN_IF_ERROR(request.id.Validate());
  HASHERY_RETURN_IF_ERROR(SendAhead(context, {&input, 1}));
  const auto write = [=, &context](Table& table) -> absl::StatusOr<Result> {
    Device& device = context.device;
    HASHERY_ASSIGN_OR_RETURN(KeptResult kept, session->FindRepeat(request.id, shape));
    if (kept == nullptr) {
      HASHERY_ASSIGN_OR_RETURN(const Inputs staged, Inputs::Upload(device, input));
      absl::StatusOr<KeptResult> made =
          change(context, *session, table, request, staged.on_device(0));
      session->Count({1, 1, shape.elements});
      // The upload may still be under way.
      if (!made.ok()) HASHERY_RETURN_IF_ERROR(device.Wait());
      HASHERY_ASSIGN_OR_RETURN(kept, std::move(made));
    }
    HASHERY_ASSIGN_OR_RETURN(Decoder decoder, OpenKeptResult(*kept, shape));
    Result result = read(decoder, kept);
    HASHERY_RETURN_IF_ERROR(CloseKeptResult(decoder));
    return result;
  };
  return NewSessionJob(session, request.name, Session::Access::kWrite, done,
                       {std::ssize(input.data), is_open_ended}, write);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                const InsertPointsRequest& request,
                                                const Callback<InsertedPoints>& done) {
  HASHERY_RETURN_IF_ERROR(WithContext(request.points.Validate(), "points"));
  const GridSpec& spec = *session->definition().grid;
  HASHERY_RETURN_IF_ERROR(CheckFeatureNames(request.options.features, spec));
  HASHERY_RETURN_IF_ERROR(ValidateGridPoints(request.points.type, spec.features));
  HASHERY_RETURN_IF_ERROR(request.options.Validate());
  const auto read = [](Decoder& kept, const Owner& /*memory*/) {
    // Storage format 1 has only the first four.
    return InsertedPoints{kept.Take<int64_t>(), kept.Take<int64_t>(), kept.Take<int64_t>(),
                          kept.Take<int64_t>(), kept.at_end() ? 0 : kept.Take<int64_t>()};
  };
  return NewWrite(context, session, request, done,
                  {WriteKind::kInsertPoints, request.points.length()}, request.points,
                  /*is_open_ended=*/false, Insert, read);
}

absl::StatusOr<std::unique_ptr<Job>> NewGridJob(JobContext& context,
                                                const std::shared_ptr<Session>& session,
                                                const EraseVoxelsRequest& request,
                                                const Callback<EraseVoxelsResult>& done) {
  const bool has_cells = request.cells.has_value();
  HASHERY_RETURN_IF_ERROR(has_cells ? ValidateList("cells", *request.cells, session->spec().key)
                                    : request.filter.Validate());
  if (!has_cells && !request.filter.has_condition()) {
    return InvalidArgument("expected cells, or a filter with a condition; to erase every voxel, ",
                           "clear the grid");
  }
  const TensorView cells = request.cells.value_or(TensorView());
  const int64_t length = cells.length();
  HASHERY_RETURN_IF_ERROR(context.CheckReplySize(length, 1));
  const auto read = [=](Decoder& kept, const Owner& memory) {
    EraseVoxelsResult result{kept.Take<int64_t>()};
    if (has_cells)
      result.erased = {{DType::kBool, {length}}, kept.TakeArray(length, 1), Memory::kHost, memory};
    return result;
  };
  return NewWrite(context, session, request, done, {WriteKind::kEraseVoxels, length}, cells,
                  /*is_open_ended=*/!has_cells, Erase, read);
}

}  // namespace hashery
