#include "client/formats/arrays/npy.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  std::vector<std::string> seeds;
  for (const TensorType& type : {TensorType{DType::kFloat32, {2, 3}},
                                 {DType::kInt64, {4}},
                                 {DType::kFloat16, {2, 4}},
                                 {DType::kUint8, {2, 2, 3}}}) {
    seeds.push_back(formats::NpyHeader(type) + std::string(type.bytes(), '\1'));
  }
  std::string transposed = seeds.front();
  seeds.push_back(transposed.replace(transposed.find("False"), 5, "True "));
  const std::string header =
      "{'descr': [('z', '<f4'), ('', '|V2'), ('x', '<i2'), ('y', '|u1'), ('v', '|u1', (3,))], "
      "'fortran_order': False, 'shape': (2, 1)}\n";
  std::string start = transposed.substr(0, 10);
  start[8] = static_cast<char>(header.size());
  seeds.push_back(start + header + std::string(24, '\1'));
  return seeds;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.npy", data, size);
  hashery::fuzz::CheckPointFile(path);
  hashery::fuzz::CheckRecordFile(path);
  // Any bytes may be a raw file.
  hashery::fuzz::CheckPointFile(hashery::fuzz::ScratchFile("input.bin", data, size));
  return 0;
}
