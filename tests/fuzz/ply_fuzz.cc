#include "tests/client/point_fixtures.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  return {formats::PlyFixture("ascii", 4), formats::PlyFixture("binary_little_endian", 4),
          formats::PlyFixture("binary_big_endian", 4)};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.ply", data, size);
  hashery::fuzz::CheckPointFile(path);
  return 0;
}
