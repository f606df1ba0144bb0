#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/printing/printer.h"
#include "client/cli/printing/session_text.h"
#include "client/cli/printing/value_text.h"
#include "client/formats/bytes/file_format.h"
#include "engine/core/internal/byte_size.h"

namespace hashery::cli {
namespace {

std::vector<Cells> ReadLines(const std::vector<PointFile>& files) {
  std::vector<Cells> lines;
  lines.reserve(files.size());
  for (const auto& [path, points, fields, withheld] : files) {
    lines.push_back(
        {"read", absl::StrCat(Counted(points, "point"), " of ", Counted(fields, "field"), " from ",
                              formats::DisplayName(path))});
  }
  return lines;
}

void AddDropped(int64_t points, absl::string_view why, std::vector<Cells>& lines) {
  if (points > 0) lines.push_back({"dropped", absl::StrCat(Counted(points, "point"), " ", why)});
}

// The server counts withheld points among those that are not finite.
void AddUnplaced(int64_t non_finite, const std::vector<PointFile>& files,
                 std::vector<Cells>& lines) {
  AddDropped(WithheldIn(files), "flagged as withheld", lines);
  AddDropped(non_finite - WithheldIn(files), "not finite", lines);
}

// Such as "map.ply and top.png".
std::string FilesText(const WrittenFiles& written) {
  Cells names;
  for (const std::string& path : {written.output, written.png}) {
    if (!path.empty()) names.push_back(formats::DisplayName(path));
  }
  return absl::StrJoin(names, " and ");
}

std::string MemoryText(const ServerInfo& info) {
  return absl::StrCat(FormatByteSize(info.memory_bytes), " of ",
                      FormatByteSize(info.memory_limit_bytes));
}

std::string StateText(const SessionReport& report) {
  if (!report.status.ok()) return std::string(report.status.message());
  if (report.torn_bytes == 0) return "ok";
  return absl::StrCat("ok; the next start drops ", FormatByteSize(report.torn_bytes),
                      " of unfinished writes");
}

class TextPrinter final : public Printer {
 public:
  explicit TextPrinter(std::ostream& out) : out_(out) {}

  void Script(Shell shell) override { out_ << CompletionScript(shell); }

  void LocalToken(const std::string& token) override { out_ << token << '\n'; }

  void Token(const std::string& token, const Grant& grant) override {
    out_ << TokenLine(token, grant) << '\n';
  }

  void Info(const ServerState& total, const std::vector<ServerState>& shards) override {
    const auto& [address, transport, info] = total;
    const auto size_of = [&server = total.info](int64_t Usage::* field) {
      return FormatByteSize(server.usage.*field) + " of " + FormatByteSize(server.limits.*field);
    };
    const auto count_of = [&server = total.info](int64_t Usage::* field) {
      return Grouped(server.usage.*field) + " of " + Grouped(server.limits.*field);
    };
    Align({{"server", address},
           {"transport", std::string(Name(transport))},
           {"version", info.version},
           {"device", absl::StrCat(info.device, " (", info.device_description, ")")},
           {"memory", MemoryText(info)},
           {"session limit", MemoryLimitText(info.session_memory_limit_bytes)},
           {"message limit", FormatByteSize(info.max_message_bytes)},
           {"sessions", Grouped(info.sessions)},
           {"queued", size_of(&Usage::queued_bytes)},
           {"kept results", size_of(&Usage::kept_result_bytes)},
           {"calls", count_of(&Usage::calls)},
           {"connections", count_of(&Usage::connections)},
           {"descriptors", count_of(&Usage::descriptors)},
           {"streams", count_of(&Usage::streams)},
           {"sockets", count_of(&Usage::sockets)},
           {"buffers",
            absl::StrCat(count_of(&Usage::buffers), " (", size_of(&Usage::buffer_bytes), ")")},
           {"work", WorkText(info.counters)},
           {"dropped", DroppedText(info.counters)},
           {"disk work", DiskWorkText(info.counters)}});
    if (!info.warning.empty()) out_ << "\nwarning: " << info.warning << '\n';
    std::vector<Cells> lines = {{"SHARD", "SERVER", "TRANSPORT", "DEVICE", "MEMORY"}};
    for (const ServerState& shard : shards) {
      lines.push_back({absl::StrCat(lines.size() - 1), shard.address,
                       std::string(Name(shard.transport)), shard.info.device,
                       MemoryText(shard.info)});
    }
    AlignShards(lines);
  }

  void List(const std::vector<SessionInfo>& sessions) override {
    Align(ListLines(sessions));
    for (const SessionInfo& session : sessions) {
      if (!session.problem.empty()) out_ << '\n' << session.name << ": " << session.problem << '\n';
      if (!session.warning.empty()) {
        out_ << '\n' << session.name << ": warning: " << session.warning << '\n';
      }
    }
  }

  void Describe(const SessionInfo& session, const std::vector<ShardState>& shards) override {
    Align(DescribeLines(session));
    std::vector<Cells> lines = {{"SHARD", "SERVER", "SIZE", "MEMORY", "DISK"}};
    for (const auto& [address, shard] : shards) {
      lines.push_back({absl::StrCat(lines.size() - 1), address, SizeCell(shard),
                       FormatByteSize(shard.memory_bytes), FormatByteSize(shard.disk_bytes)});
    }
    AlignShards(lines);
  }

  void Created(const SessionInfo& session) override {
    out_ << KindName(session.kind) << ' ' << session.name << " is ready, with "
         << SizeText(session.kind, session.size) << '\n';
  }
  void Cleared(const std::string& name) override { out_ << "cleared " << name << '\n'; }
  void Removed(const std::string& name) override { out_ << "removed " << name << '\n'; }
  void Renamed(const std::string& name, const std::string& new_name) override {
    out_ << "renamed " << name << " to " << new_name << '\n';
  }

  void Stats(const std::string& name, const TableStats& stats, bool with_probe_lengths) override {
    Align({{"name", name},
           {"index", std::string(Name(stats.index))},
           {"size", Grouped(stats.size)},
           {"capacity", Grouped(stats.capacity)},
           {"end row", Grouped(stats.end_row)},
           {"load", absl::StrFormat("%.3f", stats.load)},
           {"index memory", FormatByteSize(stats.index_bytes)},
           {"row memory", FormatByteSize(stats.row_bytes)},
           {"evicted", Grouped(stats.evicted)},
           {"expired", Grouped(stats.expired)}});
    if (!with_probe_lengths || stats.size == 0) return;
    constexpr int kLongestCountedProbe = 32;
    constexpr double kFullBar = 40;
    std::vector<Cells> lines = {{"READS", "KEYS", "SHARE"}};
    for (int reads = 1; reads <= std::ssize(stats.probe_lengths); ++reads) {
      const int64_t keys = stats.probe_lengths[reads - 1];
      const double share = static_cast<double>(keys) / static_cast<double>(stats.size);
      const std::string bar(static_cast<size_t>(std::ceil(share * kFullBar)), '#');
      lines.push_back({absl::StrCat(reads, reads == kLongestCountedProbe ? "+" : ""), Grouped(keys),
                       absl::StrFormat("%5.1f%%%s%s", 100 * share, bar.empty() ? "" : "  ", bar)});
    }
    out_ << '\n';
    Align(lines);
  }

  void Exported(const std::string& name, int64_t keys, const std::string& output) override {
    out_ << "exported " << Counted(keys, "key") << " of " << name << " to "
         << formats::DisplayName(output) << '\n';
  }

  void Imported(const ImportResult& result) override {
    const KeyCounts& counts = result.counts;
    out_ << (result.created ? absl::StrCat("created ", counts.name, "; ") : "") << "imported "
         << Counted(counts.keys, "record") << " with " << Counted(counts.hits, "new key")
         << (result.rows_kept ? ", keeping rows; " : ", as ordinary inserts; ") << counts.name
         << " holds " << Grouped(counts.size) << '\n';
  }

  void Inserted(const KeyCounts& counts) override { Changed("inserted", counts); }
  void Erased(const KeyCounts& counts) override { Changed("erased", counts); }

  void Found(const KeyCounts& counts, const formats::Records& asked, const FindReply& reply,
             bool hex) override {
    Cells header = {"key", "row", "found"};
    for (const NamedTensor& column : reply.columns) header.push_back(column.name);
    Align(counts.keys + 1, [&](int64_t line) {
      if (line == 0) return header;
      const auto text = [&](const SharedTensor& values) {
        return ValueText(values.view(), line - 1, NonFinite::kSpelled);
      };
      // A string could hold a terminal's control codes.
      const std::string key =
          asked.strings.empty()
              ? KeyText(asked.keys.view(), line - 1, hex)
              : absl::StrCat("\"", absl::Utf8SafeCHexEscape(asked.strings[line - 1]), "\"");
      Cells cells = {key, text(reply.rows), reply.found(line - 1) ? "true" : "false"};
      for (const NamedTensor& column : reply.columns) cells.push_back(text(column.values));
      return cells;
    });
  }

  void FoundAndWrote(const KeyCounts& counts, const std::string& output) override {
    out_ << "found " << Grouped(counts.hits) << " of " << Counted(counts.keys, "key") << "; wrote "
         << formats::DisplayName(output) << '\n';
  }

  void Snapshotted(const SessionInfo& session) override {
    out_ << "wrote a snapshot of " << session.name << ", whose files now take "
         << FormatByteSize(session.disk_bytes) << '\n';
  }
  void BackedUp(const std::string& name, int64_t bytes, const std::string& output) override {
    out_ << "backed up " << name << " to " << formats::DisplayName(output) << " ("
         << FormatByteSize(bytes) << ")\n";
  }
  void Restored(const SessionInfo& session) override {
    out_ << "restored " << KindName(session.kind) << ' ' << session.name << ", with "
         << SizeText(session.kind, session.size) << '\n';
  }

  void Checked(const std::string& path, const std::vector<SessionReport>& reports) override {
    std::vector<Cells> lines = {{"NAME", "KIND", "SIZE", "DISK", "STATE"}};
    for (const SessionReport& report : reports) {
      lines.push_back({formats::DisplayName(report.name.empty() ? path : report.name),
                       KindName(report.kind), report.status.ok() ? Grouped(report.size) : "-",
                       FormatByteSize(report.disk_bytes), StateText(report)});
    }
    Align(lines);
  }

  void InsertedIntoGrid(const PointCounts& counts) override {
    std::vector<Cells> lines = ReadLines(counts.files);
    lines.push_back({"points kept", Grouped(counts.inserted.points_kept)});
    AddUnplaced(counts.inserted.non_finite_points, counts.files, lines);
    AddDropped(counts.inserted.out_of_range_points, "out of range", lines);
    if (const int64_t values = counts.inserted.non_finite_values; values > 0) {
      lines.push_back({"left out", absl::StrCat(Counted(values, "feature value"), " not finite")});
    }
    lines.push_back({"new voxels", Grouped(counts.inserted.new_voxels)});
    lines.push_back({"size", absl::StrCat(Counted(counts.size, "voxel"), " in ", counts.name)});
    Align(lines);
  }

  void FoundVoxels(const VoxelCounts& counts, const ReplyColumns& fields) override {
    Align(counts.queries + 1, [&](int64_t line) {
      Cells cells;
      for (const auto& [name, values] : fields.columns) {
        cells.push_back(line == 0 ? name : ValueText(values.view(), line - 1, NonFinite::kSpelled));
      }
      return cells;
    });
  }

  void FoundVoxelsAndWrote(const VoxelCounts& counts, const std::string& output) override {
    out_ << "found a voxel for " << Grouped(counts.voxels) << " of " << Grouped(counts.queries)
         << "; wrote " << formats::DisplayName(output) << '\n';
  }
  void ErasedVoxels(const VoxelCounts& counts) override {
    out_ << "erased " << Counted(counts.voxels, "voxel") << "; " << counts.name << " holds "
         << Grouped(counts.size) << '\n';
  }
  void ExportedVoxels(const VoxelCounts& counts, const WrittenFiles& written) override {
    out_ << "exported " << Counted(counts.voxels, "voxel") << " of " << counts.name << " to "
         << FilesText(written) << '\n';
  }

  void Voxelized(const std::vector<PointFile>& files, const VoxelizeReply& reply,
                 const WrittenFiles& written) override {
    std::vector<Cells> lines = ReadLines(files);
    lines.push_back({"voxels", Grouped(reply.voxel_coords.length())});
    lines.push_back({"points kept", Grouped(reply.point_indices.length())});
    AddUnplaced(reply.dropped.non_finite_points, files, lines);
    AddDropped(reply.dropped.out_of_range_points, "out of range", lines);
    AddDropped(reply.dropped.max_voxels_points, "by --max-voxels", lines);
    AddDropped(reply.dropped.max_points_per_voxel_points, "by --max-points", lines);
    lines.push_back({"grid shape", absl::StrJoin(reply.grid_shape, " x ")});
    lines.push_back({"device", reply.device});
    if (const std::string names = FilesText(written); !names.empty())
      lines.push_back({"wrote", names});
    Align(lines);
  }

 private:
  void Changed(absl::string_view verb, const KeyCounts& counts) {
    if (counts.skipped) {
      out_ << "matched " << Grouped(counts.keys - *counts.skipped) << " of "
           << Counted(counts.keys, "key") << " and skipped " << Grouped(*counts.skipped) << "; "
           << counts.name << " holds " << Grouped(counts.size) << '\n';
      return;
    }
    out_ << verb << ' ' << Grouped(counts.hits) << " of " << Counted(counts.keys, "key") << "; "
         << counts.name << " holds " << Grouped(counts.size) << '\n';
  }

  // Shows nothing for a header alone.
  void AlignShards(const std::vector<Cells>& lines) {
    if (lines.size() == 1) return;
    out_ << '\n';
    Align(lines);
  }

  void Align(const std::vector<Cells>& lines) {
    Align(std::ssize(lines), [&](int64_t line) { return lines[line]; });
  }

  // Asks for each line twice, so that a long table is never held as text.
  void Align(int64_t lines, const std::function<Cells(int64_t)>& cells_of) {
    std::vector<size_t> widths(cells_of(0).size());
    for (int64_t line = 0; line < lines; ++line) {
      const Cells cells = cells_of(line);
      for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
    }
    for (int64_t line = 0; line < lines && out_; ++line) {
      Cells cells = cells_of(line);
      for (size_t i = 0; i + 1 < cells.size(); ++i) cells[i].resize(widths[i], ' ');
      out_ << absl::StrJoin(cells, "  ") << '\n';
    }
  }

  std::ostream& out_;
};

}  // namespace

std::unique_ptr<Printer> NewTextPrinter(std::ostream& out) {
  return std::make_unique<TextPrinter>(out);
}

}  // namespace hashery::cli
