#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() {
  return {ExportedTable(".csv"),
          "A title\r\nX;Y;Z;Intensity\r\n1,5;2;3;\r\n",
          "# note\n1 2 3\n4 5 6e1\n",
          "key\tpair\n0xff\t\"[1, 2]\"\n",
          "1\n1,5 2,5 3\n1\n4 5 6\n",
          ",0,1,2\n0,1.5,2.5,3.5\n",
          "id,0,1\n5,1,2\n",
          "No,Easting,Northing,Elevation (m)\n1,2,3,4\n",
          "px py pz nx ny nz\n1 2 3 0 0 1\n",
          std::string("\xff\xfe"
                      "1\0,\0"
                      "2\0\n\0",
                      10)};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.csv", data, size);
  hashery::fuzz::CheckPointFile(path);
  hashery::fuzz::CheckPointFile(path, {.xyz = {"field3", "X", "0"}});
  hashery::fuzz::CheckRecordFile(path);
  return 0;
}
