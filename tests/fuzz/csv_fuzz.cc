#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  return {ExportedTable(".csv"), "A title\r\nX;Y;Z;Intensity\r\n1,5;2;3;\r\n",
          "# note\n1 2 3\n4 5 6e1\n", "key\tpair\n0xff\t\"[1, 2]\"\n",
          std::string("\xff\xfe"
                      "1\0,\0"
                      "2\0\n\0",
                      10)};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.csv", data, size);
  hashery::fuzz::CheckPointFile(path);
  hashery::fuzz::CheckRecordFile(path);
  return 0;
}
