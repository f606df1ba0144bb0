#include "tests/fuzz/stored_files.h"

#include <numeric>

#include "absl/strings/match.h"
#include "engine/device/cpu/cpu_device.h"
#include "tests/fuzz/fuzz_target.h"

namespace hashery::fuzz {
namespace {

// Keys that differ, of any type.
Answer Write(Host& host, const SessionInfo& session, Verb verb, int64_t count,
             const RequestId& id) {
  if (session.kind == SessionKind::kOccupancy) {
    const std::vector<float> points = {-1, 0, 0, 3, 2, 1};
    const verbs::EraseCells erase{{.outside = Box{{0, 0, 0}, {2, 2, 2}}}};
    if (verb == Verb::kErase) return host.Send({session.name, id}, erase).get();
    return host.Send({session.name, id}, verbs::InsertScan{TensorView::Of(points, {2, 3})}).get();
  }
  if (session.kind == SessionKind::kGrid) {
    constexpr int64_t kColumns = 3 + kMaxFeatures;
    std::vector<float> points(count * kColumns);
    std::iota(points.begin(), points.end(), 0.0F);
    if (verb == Verb::kErase)
      return host.Send({session.name, id}, verbs::EraseVoxels{.filter = {.min_count = 2}}).get();
    return host
        .Send({session.name, id},
              verbs::InsertPoints{TensorView::Of(points, {count, kColumns}), {.time = 1}})
        .get();
  }
  const TensorType type = session.table.key.Times(count);
  std::string keys(type.bytes(), '\0');
  std::iota(keys.begin(), keys.end(), static_cast<char>(id.sequence % 2));
  return host
      .Send({.verb = verb,
             .name = session.name,
             .keys = {type, BytesIn(keys)},
             .return_evicted = true,
             .id = id})
      .get();
}

void Work(Host& host, const std::string& name, uint64_t client) {
  const SessionInfo session = host.runtime().Describe(name).value();
  uint64_t sequence = 0;
  for (const Verb verb : {Verb::kInsert, Verb::kInsert, Verb::kErase}) {
    ++sequence;
    Write(host, session, verb, verb == Verb::kErase ? 2 : 3, {client, sequence}).IgnoreError();
  }
  const ColumnSpec added{absl::StrCat("c", client), {DType::kFloat32}, UniformDefault{}};
  host.Send({name, {client, ++sequence}}, verbs::AddColumn{.column = added}).get().IgnoreError();
  const verbs::DropColumn drop{.column = absl::StrCat("c", client - 1)};
  host.Send({name, {client, ++sequence}}, drop).get().IgnoreError();
  for (const bool frozen : {true, false}) {
    host.Send({name}, verbs::SetFrozen{.frozen = frozen}).get().IgnoreError();
  }
  host.Send({name}, verbs::Shrink()).get().IgnoreError();
}

std::unique_ptr<FakeFileSystem> MakeSoundDisk() {
  const TableSpec evicting{.key = {DType::kInt64},
                           .columns = {{"v", {DType::kFloat16, {2}}, NormalDefault{}}},
                           .max_rows = 4,
                           .when_full = WhenFull::kEvict,
                           .track_changes = true};
  const TableSpec lasting{.key = {DType::kUint8, {13}},
                          .index = IndexKind::kCuckoo,
                          .reuse_rows = false,
                          .ttl_seconds = 1e9};
  TableSpec counting = evicting;
  counting.evict_by = EvictBy::kFrequency;
  counting.admit_after = 2;
  counting.max_candidates = 4;
  const GridSpec grid{.voxel_size = {1, 1, 1}, .features = {{"f"}}, .index = IndexKind::kSlab};
  FakeFileSystem disk;
  const std::unique_ptr<Host> host = Host::Start(SmallDevice(), disk).value();
  for (const CreateRequest& create :
       {CreateRequest{"a", SessionSpec::Of(evicting)}, CreateRequest{"b", SessionSpec::Of(lasting)},
        CreateRequest{"c", SessionSpec::Of(grid)},
        CreateRequest{"d", SessionSpec::Of(OccupancySpec{1})},
        CreateRequest{"e", SessionSpec::Of(counting)}}) {
    RequireOk(host->Create(create).status());
    Work(*host, create.name, 1);
    RequireOk(host->Snapshot(create.name).status());
    Work(*host, create.name, 2);
    RequireOk(host->Clear(create.name).status());
    Work(*host, create.name, 3);
  }
  return disk.AfterKill();
}

}  // namespace

std::string FileFromInput(const FileHeader& header, const uint8_t* data, size_t size) {
  Decoder input(std::as_bytes(std::span(data, size)));
  if (input.Take<uint8_t>() % 2 == 0) return size == 0 ? "" : std::string(data + 1, data + size);
  std::string file = header.Encode();
  FrameWriter frames(FrameWriter::AppendingTo(file));
  while (!input.at_end()) {
    const auto type = static_cast<FrameType>(input.Take<uint8_t>());
    RequireOk(frames.Add(type, input.TakeArray(input.Take<uint16_t>(), 1)));
  }
  RequireOk(frames.Flush());
  return file;
}

std::vector<std::string> InputsFrom(const FakeFileSystem& disk, const std::string& ending) {
  std::vector<std::string> inputs;
  const std::unique_ptr<FakeFileSystem> copy = disk.AfterKill();
  for (const auto& [path, bytes] : disk.Contents()) {
    if (!absl::EndsWith(path, ending)) continue;
    FrameReader reader = FrameReader::Open(copy->Open(path, OpenMode::kRead).value(),
                                           ending == ".log" ? FileKind::kLog : FileKind::kSnapshot)
                             .value();
    std::string list = "\1";
    while (const std::optional<Frame> frame = reader.Next().value()) {
      AppendNumbers(list, static_cast<uint8_t>(frame->type),
                    static_cast<uint16_t>(frame->payload.size()));
      AppendBytes(list, frame->payload);
    }
    inputs.insert(inputs.end(), {list, '\0' + bytes});
  }
  return inputs;
}

Device& SmallDevice() {
  static CpuDevice device({.threads = 1, .memory_limit = int64_t{1} << 20});
  return device;
}

const FakeFileSystem& SoundDisk() {
  static const std::unique_ptr<FakeFileSystem> disk = MakeSoundDisk();
  return *disk;
}

void UseAndRestart(std::unique_ptr<Host> host, FakeFileSystem& disk, const std::string& name) {
  Work(*host, name, 1);
  Work(*host, name, 4);
  const TableSpec spec = host->runtime().Describe(name)->table;
  const bool keeps_rows = spec.ttl_seconds == 0 && host->Snapshot(name).ok();
  const Answer before = host->Dump(name);
  host.reset();
  const Answer after = Host::Start(SmallDevice(), disk).value()->Dump(name);
  Require(!absl::IsDataLoss(after.status()), "what a server wrote is not damaged");
  Require(!keeps_rows || !before.ok() || !after.ok() || before == after, "the rows come back");
}

}  // namespace hashery::fuzz
