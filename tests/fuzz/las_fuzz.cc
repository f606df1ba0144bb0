#include "tests/client/point_fixtures.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  return {formats::LasFixture(0, 1, 3), formats::LasFixture(3, 5, 3), formats::LasFixture(4, 8, 3),
          formats::LazFixture(2, 3, 60), formats::LazFixture(4, 7, 60)};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.las", data, size);
  hashery::fuzz::CheckPointFile(path);
  return 0;
}
