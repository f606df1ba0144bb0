#include "tests/client/point_fixtures.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  return {formats::PcdFixture("ascii", 4), formats::PcdFixture("binary", 4),
          formats::PcdFixture("binary_compressed", 4),
          formats::PcdFixture("binary_compressed", 1000)};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.pcd", data, size);
  hashery::fuzz::CheckPointFile(path);
  return 0;
}
