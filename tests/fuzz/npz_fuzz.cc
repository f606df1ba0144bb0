#include "client/formats/output.h"
#include "client/formats/point_writer.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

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
          ExportedTable(".npz")};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.npz", data, size);
  hashery::fuzz::CheckPointFile(path);
  hashery::fuzz::CheckRecordFile(path);
  return 0;
}
