// A snapshot is also what a user sends to be restored.
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/stored_files.h"

std::vector<std::string> hashery::fuzz::Seeds() { return InputsFrom(SoundDisk(), ".snapshot"); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = hashery::fuzz;
  hashery::FakeFileSystem disk;
  std::unique_ptr<hashery::Host> host = hashery::Host::Start(fuzz::SmallDevice(), disk).value();
  if (host->Restore("t", fuzz::FileFromInput({hashery::FileKind::kSnapshot, 1, 1}, data, size))
          .ok()) {
    fuzz::UseAndRestart(std::move(host), disk, "t");
  } else {
    fuzz::Require(disk.Contents().size() == 1, "a refused backup leaves no file");
  }
  return 0;
}
