#include "client/formats/npy.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  std::vector<std::string> seeds;
  for (const TensorType& type :
       {TensorType{DType::kFloat32, {2, 3}}, {DType::kInt64, {4}}, {DType::kFloat16, {2, 4}}}) {
    seeds.push_back(formats::NpyHeader(type) + std::string(type.bytes(), '\1'));
  }
  std::string transposed = seeds.front();
  seeds.push_back(transposed.replace(transposed.find("False"), 5, "True "));
  return seeds;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.npy", data, size);
  hashery::fuzz::CheckPointFile(path);
  hashery::fuzz::CheckRecordFile(path);
  return 0;
}
