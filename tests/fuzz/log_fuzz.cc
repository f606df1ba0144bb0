// The input takes the place of each session's log.
#include "absl/strings/match.h"
#include "engine/storage/check.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/stored_files.h"

namespace hashery::fuzz {
namespace {

void Recover(const uint8_t* data, size_t size) {
  const std::unique_ptr<FakeFileSystem> disk = SoundDisk().AfterKill();
  for (const auto& [path, bytes] : disk->Contents()) {
    if (!absl::EndsWith(path, ".log")) continue;
    FileHeader header =
        FrameReader::Open(disk->Open(path, OpenMode::kRead).value(), FileKind::kLog)->header();
    header.flushed = FileHeader::kBytes;
    disk->Overwrite(path, FileFromInput(header, data, size));
  }
  const std::vector<SessionReport> reports = CheckDataDirectory(Host::kPath, *disk).value();
  const std::unique_ptr<Host> host = Host::Start(SmallDevice(), *disk).value();
  for (const SessionReport& report : reports) {
    Require(report.status.ok() || !host->Dump(report.name).ok(), "damage is never served");
    if (report.status.ok()) host->Dump(report.name).IgnoreError();
  }
}

}  // namespace

std::vector<std::string> Seeds() { return InputsFrom(SoundDisk(), ".log"); }

}  // namespace hashery::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hashery::fuzz::Recover(data, size);
  return 0;
}
