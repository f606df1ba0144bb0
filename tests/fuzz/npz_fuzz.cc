// Reads the input as points, as a table's records and as a grid's export.
#include "absl/strings/match.h"
#include "client/formats/clouds/grid_export.h"
#include "client/formats/output.h"
#include "client/formats/point_writer.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

namespace hashery::fuzz {
namespace {

std::string ExportedGrid() {
  const GridSpec grid{.voxel_size = {1, 0.5, 2},
                      .features = {{"f"}, {"label", FeatureRule::kVote, 3}},
                      .covariance = true};
  const std::vector<double> centroids(6);
  const std::vector<int32_t> cells = {1, 2, 3, -4, 5, 6};
  const std::vector<uint64_t> states(2 * grid.state_words(), 1);
  const std::string path = ScratchPath("grid.npz");
  const auto writer =
      formats::PointWriter::Create(
          path, DType::kFloat64,
          {{"coords", {DType::kInt32, {3}}}, {"states", {DType::kUint64, {grid.state_words()}}}})
          .value();
  writer->set_metadata(formats::ToMetadata(grid));
  RequireOk(writer->Append(
      TensorView::Of(centroids, {2, 3}),
      {TensorView::Of(cells, {2, 3}), TensorView::Of(states, {2, grid.state_words()})}));
  RequireOk(writer->Finish());
  RequireOk(formats::GridExport::Open(path).status());
  return ReadFile(path);
}

void CheckGridExport(const std::string& path) {
  constexpr int64_t kMostVoxels = 1000;
  absl::StatusOr<formats::GridExport> file = formats::GridExport::Open(path);
  if (!file.ok()) {
    return Require(absl::StartsWith(file.status().message(), path), "an error names the file");
  }
  RequireOk(file->spec.Validate());
  const absl::StatusOr<Tensor> cells = file->cells.Next(kMostVoxels, DType::kInt32);
  const absl::StatusOr<Tensor> states = file->states.Next(kMostVoxels, DType::kUint64);
  if (!cells.ok() || !states.ok()) return;
  RequireOk(cells->view().ValidateListOf({DType::kInt32, {3}}));
  RequireOk(states->view().ValidateListOf({DType::kUint64, {file->spec.state_words()}}));
  Require(cells->length() == states->length(), "each cell has a state");
}

}  // namespace
}  // namespace hashery::fuzz

std::vector<std::string> hashery::fuzz::Seeds() {
  const std::vector<float> points = {1, 2, 3, 4, 5, 6};
  const auto writer =
      formats::PointWriter::Create(ScratchPath("points.npz"), DType::kFloat32).value();
  RequireOk(writer->Append(TensorView::Of(points, {2, 3})));
  RequireOk(writer->Finish());
  const TensorView axis = TensorView::Of(points), pairs = TensorView::Of(points, {3, 2});
  RequireOk(formats::WriteArrays(ScratchPath("fields.npz"),
                                 {{"z", axis}, {"x", axis}, {"y", axis}, {"pairs", pairs}}));
  return {ReadFile(ScratchPath("points.npz")), ReadFile(ScratchPath("fields.npz")),
          ExportedTable(".npz"), ExportedGrid()};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.npz", data, size);
  hashery::fuzz::CheckPointFile(path);
  hashery::fuzz::CheckRecordFile(path);
  hashery::fuzz::CheckGridExport(path);
  return 0;
}
