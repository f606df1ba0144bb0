#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/printer.h"
#include "client/cli/value_text.h"
#include "client/formats/file_format.h"
#include "client/formats/spec_text.h"
#include "engine/core/byte_size.h"

namespace hashery::cli {
namespace {

using Cells = std::vector<std::string>;

using formats::FormatType;

std::string ColumnsText(const TableSpec& table) {
  Cells columns;
  for (const ColumnSpec& column : table.columns) {
    columns.push_back(formats::FormatColumn(column));
  }
  return columns.empty() ? "none" : absl::StrJoin(columns, ", ");
}

std::string WorkText(const Counters& counters) {
  return absl::StrCat(Counted(counters.requests, "request"), " in ",
                      Counted(counters.launches, "launch", "es"), ", with ",
                      Counted(counters.elements, "element"));
}

class TextPrinter final : public Printer {
 public:
  explicit TextPrinter(std::ostream& out) : out_(out) {}

  void Info(const std::string& address, const ServerInfo& info) override {
    Align({{"server", address},
           {"version", info.version},
           {"device", absl::StrCat(info.device, " (", info.device_description, ")")},
           {"memory", absl::StrCat(FormatByteSize(info.memory_bytes), " of ",
                                   FormatByteSize(info.memory_limit_bytes))},
           {"message limit", FormatByteSize(info.max_message_bytes)},
           {"sessions", Grouped(info.sessions)},
           {"work", WorkText(info.counters)}});
  }

  void List(const std::vector<SessionInfo>& sessions) override {
    std::vector<Cells> lines = {{"NAME", "KIND", "SIZE", "MEMORY", "KEY", "COLUMNS"}};
    for (const SessionInfo& session : sessions) {
      lines.push_back({session.name, "table", Grouped(session.size),
                       FormatByteSize(session.memory_bytes), FormatType(session.table.key),
                       ColumnsText(session.table)});
    }
    Align(lines);
  }

  void Describe(const SessionInfo& session) override {
    const TableSpec& table = session.table;
    Align(
        {{"name", session.name},
         {"kind", "table"},
         {"key", FormatType(table.key)},
         {"columns", ColumnsText(table)},
         {"index", std::string(Name(table.index))},
         {"size", Grouped(session.size)},
         {"capacity", Grouped(session.capacity)},
         {"max rows", table.max_rows == 0 ? "no limit" : Grouped(table.max_rows)},
         {"when full", std::string(Name(table.when_full))},
         {"ttl", table.ttl_seconds == 0 ? "none" : formats::FormatNumber(table.ttl_seconds) + "s"},
         {"reuse rows", table.reuse_rows ? "yes" : "no"},
         {"end row", Grouped(session.end_row)},
         {"evicted", Grouped(session.evicted)},
         {"expired", Grouped(session.expired)},
         {"memory", FormatByteSize(session.memory_bytes)},
         {"work", WorkText(session.counters)}});
  }

  void Created(const SessionInfo& session) override {
    out_ << "table " << session.name << " is ready, with " << Counted(session.size, "key") << '\n';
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

  void Found(const KeyCounts& counts, const Tensor& keys, const FindReply& reply,
             bool hex) override {
    Cells header = {"key", "row", "found"};
    for (const FindReply::Column& column : reply.columns) header.push_back(column.name);
    Align(counts.keys + 1, [&](int64_t line) {
      if (line == 0) return header;
      const auto text = [&](const Tensor& values) {
        return ValueText(values, line - 1, NonFinite::kSpelled);
      };
      Cells cells = {KeyText(keys, line - 1, hex), text(reply.rows),
                     reply.found(line - 1) ? "true" : "false"};
      for (const FindReply::Column& column : reply.columns) cells.push_back(text(column.values));
      return cells;
    });
  }

  void FoundAndWrote(const KeyCounts& counts, const std::string& output) override {
    out_ << "found " << Grouped(counts.hits) << " of " << Counted(counts.keys, "key") << "; wrote "
         << formats::DisplayName(output) << '\n';
  }

  void Voxelized(const std::vector<PointFile>& files, const VoxelizeReply& reply,
                 const std::string& output) override {
    std::vector<Cells> lines;
    const auto add = [&](std::string label, std::string text) {
      lines.push_back({std::move(label), std::move(text)});
    };
    for (const PointFile& file : files) {
      add("read", absl::StrCat(Counted(file.points, "point"), " of ", Counted(file.fields, "field"),
                               " from ", formats::DisplayName(file.path)));
    }
    add("voxels", Grouped(reply.voxel_coords.length()));
    add("points kept", Grouped(reply.point_indices.length()));
    const auto add_dropped = [&](int64_t points, absl::string_view why) {
      if (points > 0) add("dropped", absl::StrCat(Counted(points, "point"), " ", why));
    };
    add_dropped(reply.dropped.non_finite_points, "not finite");
    add_dropped(reply.dropped.out_of_range_points, "out of range");
    add_dropped(reply.dropped.max_voxels_points, "by --max-voxels");
    add_dropped(reply.dropped.max_points_per_voxel_points, "by --max-points");
    add("grid shape", absl::StrJoin(reply.grid_shape, " x "));
    add("device", reply.device);
    if (!output.empty()) add("wrote", formats::DisplayName(output));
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
