#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "client/formats/bytes/unaligned.h"
#include "client/formats/clouds/point_sources.h"
#include "client/formats/clouds/position_names.h"
#include "client/formats/text/csv_reader.h"
#include "client/formats/text/fields.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

class TextPoints final : public PointSource {
 public:
  // Of `fields`, those from `first_optional` on may be empty.
  TextPoints(CsvReader reader, int64_t size, Fields fields, size_t first_optional)
      : reader_(std::move(reader)),
        size_(size),
        fields_(std::move(fields)),
        first_optional_(first_optional) {}

  absl::StatusOr<Tensor> Next(int64_t limit) override {
    Tensor points{{DType::kFloat64, {0, std::ssize(fields_)}}};
    for (int64_t& length = points.type.shape.front(); length < limit; ++length) {
      HASHERY_ASSIGN_OR_RETURN(const bool more, reader_.Next());
      if (!more) break;
      points.data.resize(points.data.size() + fields_.size() * sizeof(double));
      char* out = &points.data[length * fields_.size() * sizeof(double)];
      for (size_t i = 0; i < fields_.size(); ++i, out += sizeof(double)) {
        if (i >= first_optional_ && reader_.field(fields_[i]).empty()) {
          Store(std::numeric_limits<double>::quiet_NaN(), out);
        } else {
          HASHERY_RETURN_IF_ERROR(reader_.ReadField(fields_[i], DType::kFloat64, 1, out));
        }
      }
    }
    return points;
  }

  double fraction_read() const override {
    return size_ == 0 ? 1 : static_cast<double>(reader_.bytes_read()) / static_cast<double>(size_);
  }

 private:
  CsvReader reader_;
  int64_t size_;
  Fields fields_;
  size_t first_optional_;
};

// A title such as "made by hand" can have as many words as a point has values.
bool IsProse(const std::vector<std::string>& words) {
  for (const absl::string_view common : {"by", "of", "the", "from", "with", "in", "for", "and",
                                         "to", "points", "cloud", "scan", "file", "data"}) {
    if (std::ranges::count(words, common, PlainName) > 0) return true;
  }
  return false;
}

// pandas heads the columns of a bare array with 0, 1, 2, which could as well be a point.
absl::Status SettleNumberedLine(CsvReader& reader, std::vector<std::string>& notes) {
  if (!reader.header().empty() || reader.sample().size() < 2 ||
      !IsNumbering(reader.first_record())) {
    return absl::OkStatus();
  }
  const int64_t line = reader.first_record().number;
  const std::span<const CsvLine> below = reader.sample().subspan(1);
  if (HoldsFloats(below, 0) && HoldsFloats(below, 1) && HoldsFloats(below, 2)) {
    notes.push_back(absl::StrCat("took the column numbers on line ", line, " for the header"));
    return reader.TakeFirstRecordAsHeader();
  }
  if (reader.delimiter() == ' ' || reader.width() < 3) return absl::OkStatus();
  return InvalidArgument("line ", line,
                         " could be a point, or the header that pandas writes; pass ",
                         "--xyz field1,field2,field3 for a point, or --xyz 0,1,2 for a header");
}

std::vector<double> NumbersOf(std::span<const CsvLine> lines, int field) {
  std::vector<double> numbers;
  for (const CsvLine& line : lines) {
    double& number = numbers.emplace_back();
    if (field >= std::ssize(line.fields) ||
        !absl::SimpleAtod(absl::StrReplaceAll(line.fields[field], {{",", "."}}), &number)) {
      number = std::numeric_limits<double>::quiet_NaN();
    }
  }
  return numbers;
}

bool RisesEvenly(const std::vector<double>& numbers) {
  constexpr size_t kFewestToTell = 5;
  if (numbers.size() < kFewestToTell) return false;
  const double step = numbers[1] - numbers[0];
  const auto is_uneven = [step](double a, double b) {
    return !(std::abs(b - a - step) < step / 100);
  };
  return std::ranges::adjacent_find(numbers, is_uneven) == numbers.end();
}

// Times at uneven steps only rise, as does the x of a cloud that is sorted by x. The fourth field
// tells them apart if it is negative, as a z may be, and an intensity or a colour may not.
bool StartsWithUnevenTimes(const CsvReader& reader, const std::vector<double>& first) {
  constexpr size_t kFewestToTell = 8;
  const double least_feature = reader.width() >= 6 ? -1.01 : 0;  // There may be a normal.
  return first.size() >= kFewestToTell && first.front() >= 0 && first.front() < first.back() &&
         std::ranges::is_sorted(first) &&
         std::ranges::any_of(
             NumbersOf(reader.sample(), 3), [&](double z) { return z < least_feature; });
}

// A survey, or a frame saved with its index, numbers its points in the first field. A logger has
// the time there.
absl::Status CheckFirstFieldIsX(const CsvReader& reader) {
  const std::span<const CsvLine> lines = reader.sample();
  if (lines.empty() || reader.width() < 4) return absl::OkStatus();
  const std::vector<double> first = NumbersOf(lines, 0), second = NumbersOf(lines, 1);
  // Seconds since 1970 are above any map's coordinates in metres, and a map in millimetres is
  // large on both axes.
  const bool is_clock = std::ranges::all_of(first, [](double x) { return x >= 1e9; }) &&
                        std::ranges::all_of(second, [](double y) { return std::abs(y) < 1e7; });
  // The x of a raster also counts, but its y stays the same along a row.
  const bool are_scattered = lines.size() >= 3 && second[0] != second[1] && HoldsFloats(lines, 1) &&
                             HoldsFloats(lines, 2) && HoldsFloats(lines, 3);
  std::set<int64_t> ids;
  for (const CsvLine& line : lines) {
    if (int64_t id = 0; absl::SimpleAtoi(line.fields[0], &id)) ids.insert(id);
  }
  const bool counts = ids.size() == lines.size() || (RisesEvenly(first) && !RisesEvenly(second));
  if (!is_clock && !(are_scattered && (counts || StartsWithUnevenTimes(reader, first))))
    return absl::OkStatus();
  return InvalidArgument("its first field looks like a point's number or a time; pass --xyz ",
                         "field2,field3,field4, or --xyz field1,field2,field3 if it is x");
}

// As in "# columns: intensity x y z".
absl::Status CheckRemarkAgrees(const CsvReader& reader) {
  const Fields named = FindPosition(reader.remark(), {}).value_or(Fields());
  if (std::ssize(reader.remark()) != reader.width() || named.size() < 3 ||
      named == Fields{0, 1, 2}) {
    return absl::OkStatus();
  }
  return InvalidArgument("a comment lists the fields ", ListNames(reader.remark()), "; pass --xyz ",
                         FieldName(named[0]), ",", FieldName(named[1]), ",", FieldName(named[2]),
                         " if that is right, or else --xyz field1,field2,field3");
}

// With no header, the position is the first fields unless others were chosen.
absl::StatusOr<Fields> FindUnnamedPosition(const CsvReader& reader,
                                           const std::vector<std::string>& names,
                                           const PointOptions& options) {
  if (!options.xyz.empty()) return FindPosition(names, options.xyz);
  HASHERY_RETURN_IF_ERROR(CheckRemarkAgrees(reader));
  HASHERY_RETURN_IF_ERROR(CheckFirstFieldIsX(reader));
  Fields position = {0, 1, 2};
  position.resize(std::min(reader.width(), 3));
  return position;
}

absl::StatusOr<Fields> FindNamedPosition(const std::vector<std::string>& header,
                                         const PointOptions& options) {
  HASHERY_ASSIGN_OR_RETURN(Fields position, FindPosition(header, options.xyz));
  if (position.empty()) position = FindCountedNames(header);
  if (position.empty()) return NoPosition(header);
  return position;
}

}  // namespace

absl::StatusOr<OpenedPoints> OpenTextPoints(std::unique_ptr<ByteSource> file,
                                            const PointOptions& options) {
  const int64_t size = file->size();
  const auto names_an_axis = [&options](absl::string_view name) {
    const std::string plain = PlainName(name);
    return plain == "x" || plain == "y" || plain == "z" || plain == "easting" ||
           std::ranges::count(options.xyz, plain, PlainName) > 0;
  };
  const CsvOptions rules{.is_expected_name = names_an_axis, .may_have_counts = true};
  HASHERY_ASSIGN_OR_RETURN(CsvReader reader, CsvReader::Open(std::move(file), rules));
  if (reader.header().empty() && reader.sample_is_whole_file()) {
    HASHERY_RETURN_IF_ERROR(
        CheckNotTransposed(std::ssize(reader.sample()), reader.width(), options));
  }
  if (reader.width() > kMaxPointFields) {
    return InvalidArgument("got ", reader.width(), " fields, expected at most ", kMaxPointFields);
  }
  OpenedPoints opened{.notes = reader.notes()};
  if (options.xyz.empty()) HASHERY_RETURN_IF_ERROR(SettleNumberedLine(reader, opened.notes));

  std::vector<std::string> names = reader.header();
  if (reader.delimiter() == ' ' && IsProse(names) && !FindNamedPosition(names, options).ok()) {
    names.clear();
  }
  const bool has_header = !names.empty();
  for (int i = 0; !has_header && i < reader.width(); ++i) names.push_back(FieldName(i));
  Fields fields = {0, 1, 2};  // For an empty file.
  if (!names.empty()) {
    HASHERY_ASSIGN_OR_RETURN(fields, has_header ? FindNamedPosition(names, options)
                                                : FindUnnamedPosition(reader, names, options));
  }
  const size_t axes = fields.size();
  opened.has_names = has_header || std::ranges::max(fields) > 2;
  for (size_t i = 0; i < axes; ++i) opened.columns.push_back(PositionalName(static_cast<int>(i)));

  // Beside a position that is known by name, the other fields are features if they hold numbers.
  const bool is_known = has_header || !options.xyz.empty();
  const std::vector<std::string>& first = reader.first_record().fields;
  for (int field = 0; field < reader.width(); ++field) {
    if (names[field].empty() || std::count(fields.begin(), fields.begin() + axes, field) > 0) {
      continue;
    }
    if (!is_known || field >= std::ssize(first) || first[field].empty() || IsNumber(first[field])) {
      fields.push_back(field);
      opened.columns.push_back(PlainName(names[field]));
    } else {
      opened.left_out[PlainName(names[field])] =
          InvalidArgument("line ", reader.first_record().number, ", ", ColumnField(names[field]),
                          ": got ", Quoted(first[field]), ", expected a number");
    }
  }
  const size_t first_optional = is_known ? axes : fields.size();
  opened.source =
      std::make_unique<TextPoints>(std::move(reader), size, std::move(fields), first_optional);
  return opened;
}

}  // namespace hashery::formats
