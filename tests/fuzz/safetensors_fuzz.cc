#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/read_checks.h"

std::vector<std::string> hashery::fuzz::Seeds() { return {ExportedTable(".safetensors")}; }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = hashery::fuzz::ScratchFile("input.safetensors", data, size);
  hashery::fuzz::CheckRecordFile(path);
  return 0;
}
