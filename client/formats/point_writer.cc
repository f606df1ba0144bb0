#include "client/formats/point_writer.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/formats/arrays/npz.h"
#include "client/formats/arrays/values.h"
#include "client/formats/bytes/file_format.h"
#include "client/formats/bytes/spool.h"
#include "client/formats/clouds/point_encoding.h"
#include "client/formats/point_reader.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

std::vector<size_t> FindColors(const std::vector<PointColumn>& arrays) {
  std::vector<size_t> colors;
  for (const absl::string_view name : {"red", "green", "blue"}) {
    const auto match = std::ranges::find_if(arrays, [name](const PointColumn& column) {
      return column.name == name && column.type.shape.empty();
    });
    if (match == arrays.end()) return {};
    colors.push_back(match - arrays.begin());
  }
  return colors;
}

absl::Status ValidateColumns(const std::vector<PointColumn>& columns, absl::string_view extension) {
  const bool is_npz = extension == ".npz";
  std::set<std::string> taken;
  if (is_npz) taken = {"points"};
  if (!is_npz) taken = {"x", "y", "z"};
  if (extension == ".pcd" && !FindColors(columns).empty()) taken.insert("rgb");
  for (const auto& [name, type] : columns) {
    HASHERY_RETURN_IF_ERROR(ValidateName("column name", name));
    HASHERY_RETURN_IF_ERROR(WithContext(type.CheckedBytes().status(), ColumnField(name)));
    if (type.elements() < 1 || type.elements() > kMaxPointFields) {
      return InvalidArgument(ColumnField(name), ": got ", type.ToString(), ", expected 1 to ",
                             kMaxPointFields, " values");
    }
    for (const std::string& stored : is_npz ? std::vector{name} : ValueNames(name, type)) {
      if (!taken.insert(is_npz ? stored : absl::AsciiStrToLower(stored)).second) {
        return InvalidArgument(ColumnField(name), ": the name ", Quoted(stored),
                               " is already taken in this file");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

double ColorMaxFor(double brightest) {
  if (brightest > 255) return 65535;
  return brightest > 1 ? 255 : 1;
}

// Every format needs the count first, so each array waits in a file of its own until the end.
struct PointWriter::State {
  absl::Status Start(const std::string& path, DType dtype,
                     const std::vector<PointColumn>& columns) {
    extension = Extension(path);
    if (extension != ".ply" && extension != ".pcd" && extension != ".npz") {
      return InvalidArgument("got the extension ", Quoted(extension),
                             ", expected .ply, .pcd or .npz");
    }
    if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
      return InvalidArgument("position_dtype: got ", Name(dtype), ", expected float32 or float64");
    }
    if (color_max && !(*color_max > 0)) {
      return InvalidArgument("color_max: got ", *color_max, ", expected more than 0");
    }
    HASHERY_RETURN_IF_ERROR(ValidateColumns(columns, extension));
    arrays = {{"points", {dtype, {3}}}};
    arrays.insert(arrays.end(), columns.begin(), columns.end());
    cloud.colors = FindColors(arrays);
    HASHERY_ASSIGN_OR_RETURN(file, OutputFile::Create(path));
    while (spools.size() < arrays.size()) {
      HASHERY_ASSIGN_OR_RETURN(spools.emplace_back(), Spool::CreateBeside(path));
    }
    return absl::OkStatus();
  }

  absl::Status Append(const std::vector<TensorView>& given) {
    HASHERY_RETURN_IF_ERROR(ended);
    if (given.size() != arrays.size()) {
      return InvalidArgument("got ", given.size() - 1, " columns, expected ", arrays.size() - 1);
    }
    for (size_t i = 0; i < given.size(); ++i) {
      const TensorType expected = arrays[i].type.Times(given[0].length());
      if (given[i].type != expected) {
        return InvalidArgument(ColumnField(arrays[i].name), ": got ", given[i].type.ToString(),
                               ", expected ", expected.ToString());
      }
      HASHERY_RETURN_IF_ERROR(WithContext(given[i].Validate(), ColumnField(arrays[i].name)));
    }
    for (size_t i = 0; i < given.size(); ++i) ended.Update(spools[i]->Append(given[i].data));
    length += given[0].length();
    cloud.bounds.Add(given[0]);
    for (const size_t i : cloud.colors) {
      const DType dtype = given[i].type.dtype;
      for (size_t at = 0; at < given[i].data.size(); at += ByteWidth(dtype)) {
        const double value = LoadNumber(dtype, reinterpret_cast<const char*>(&given[i].data[at]));
        if (std::isfinite(value)) brightest = std::max(brightest, value);
      }
    }
    return ended;
  }

  absl::Status Finish() {
    HASHERY_RETURN_IF_ERROR(ended);
    ended = absl::FailedPreconditionError("it is already finished");
    for (size_t i = 0; i < arrays.size(); ++i) {
      cloud.arrays.push_back({arrays[i].name, arrays[i].type.Times(length), spools[i].get()});
    }
    const bool are_whole = !cloud.colors.empty() && !IsFloat(arrays[cloud.colors[0]].type.dtype);
    cloud.color_max =
        color_max.value_or(are_whole && brightest <= 1 ? 255 : ColorMaxFor(brightest));
    if (extension == ".npz") HASHERY_RETURN_IF_ERROR(WriteNpz(*file, cloud.arrays, {}));
    if (extension == ".ply") HASHERY_RETURN_IF_ERROR(WritePly(*file, cloud));
    if (extension == ".pcd") HASHERY_RETURN_IF_ERROR(WritePcd(*file, cloud));
    return file->Commit();
  }

  std::string name;
  std::string extension;
  std::vector<PointColumn> arrays;  // The positions, and then the columns.
  std::unique_ptr<OutputFile> file;
  std::vector<std::unique_ptr<Spool>> spools;
  int64_t length = 0;
  CloudToWrite cloud;
  std::optional<double> color_max;
  double brightest = 0;  // The largest finite value of a colour.
  absl::Status ended;    // Why nothing more can be written.
};

PointWriter::PointWriter(std::unique_ptr<State> state) : state_(std::move(state)) {}
PointWriter::~PointWriter() = default;

absl::StatusOr<std::unique_ptr<PointWriter>> PointWriter::Create(
    const std::string& path, DType position_dtype, const std::vector<PointColumn>& columns,
    std::optional<double> color_max) {
  auto state = std::make_unique<State>();
  state->color_max = color_max;
  state->name = OutputName(path);
  HASHERY_RETURN_IF_ERROR(WithContext(state->Start(path, position_dtype, columns), state->name));
  return std::unique_ptr<PointWriter>(new PointWriter(std::move(state)));
}

absl::Status PointWriter::Append(const TensorView& positions,
                                 const std::vector<TensorView>& columns) {
  std::vector<TensorView> given = {positions};
  given.insert(given.end(), columns.begin(), columns.end());
  return WithContext(state_->Append(given), state_->name);
}

absl::Status PointWriter::Finish() { return WithContext(state_->Finish(), state_->name); }

}  // namespace hashery::formats
