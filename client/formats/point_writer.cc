#include "client/formats/point_writer.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/formats/arrays/values.h"
#include "client/formats/bytes/file_format.h"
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

void BrightestColor::Add(absl::string_view name, const TensorView& values, int64_t column) {
  if (name != "red" && name != "green" && name != "blue") return;
  const DType dtype = values.type.dtype;
  const int64_t stride = EntryType(values.type).bytes();
  for (int64_t at = column * ByteWidth(dtype); at < std::ssize(values.data); at += stride) {
    const double value = LoadNumber(dtype, reinterpret_cast<const char*>(&values.data[at]));
    if (std::isfinite(value)) brightest_ = std::max(brightest_, value);
  }
}

absl::StatusOr<std::unique_ptr<PointWriter>> PointWriter::Create(
    const std::string& path, DType position_dtype, const std::vector<PointColumn>& columns,
    std::optional<double> color_max) {
  std::unique_ptr<PointWriter> writer(new PointWriter());
  writer->color_max_ = color_max;
  writer->name_ = OutputName(path);
  HASHERY_RETURN_IF_ERROR(WithContext(writer->Start(path, position_dtype, columns), writer->name_));
  return writer;
}

absl::Status PointWriter::Append(const TensorView& positions,
                                 const std::vector<TensorView>& columns) {
  std::vector<TensorView> given = {positions};
  given.insert(given.end(), columns.begin(), columns.end());
  return WithContext(Write(given), name_);
}

absl::Status PointWriter::Finish() { return WithContext(Assemble(), name_); }

absl::Status PointWriter::Start(const std::string& path, DType dtype,
                                const std::vector<PointColumn>& columns) {
  extension_ = Extension(path);
  if (extension_ != ".ply" && extension_ != ".pcd" && extension_ != ".npz") {
    return InvalidArgument("got the extension ", Quoted(extension_),
                           ", expected .ply, .pcd or .npz");
  }
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    return InvalidArgument("position_dtype: got ", Name(dtype), ", expected float32 or float64");
  }
  if (color_max_ && !(*color_max_ > 0)) {
    return InvalidArgument("color_max: got ", *color_max_, ", expected more than 0");
  }
  HASHERY_RETURN_IF_ERROR(ValidateColumns(columns, extension_));
  arrays_ = {{"points", {dtype, {3}}}};
  arrays_.insert(arrays_.end(), columns.begin(), columns.end());
  cloud_.colors = FindColors(arrays_);
  HASHERY_ASSIGN_OR_RETURN(file_, OutputFile::Create(path));
  while (spools_.size() < arrays_.size()) {
    HASHERY_ASSIGN_OR_RETURN(spools_.emplace_back(), Spool::CreateBeside(path));
  }
  return absl::OkStatus();
}

absl::Status PointWriter::Write(const std::vector<TensorView>& given) {
  HASHERY_RETURN_IF_ERROR(ended_);
  if (given.size() != arrays_.size()) {
    return InvalidArgument("got ", given.size() - 1, " columns, expected ", arrays_.size() - 1);
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const TensorType expected = arrays_[i].type.Times(given[0].length());
    if (given[i].type != expected) {
      return InvalidArgument(ColumnField(arrays_[i].name), ": got ", given[i].type.ToString(),
                             ", expected ", expected.ToString());
    }
    HASHERY_RETURN_IF_ERROR(WithContext(given[i].Validate(), ColumnField(arrays_[i].name)));
  }
  for (size_t i = 0; i < given.size(); ++i) ended_.Update(spools_[i]->Append(given[i].data));
  length_ += given[0].length();
  cloud_.bounds.Add(given[0]);
  for (const size_t i : cloud_.colors) brightest_.Add(arrays_[i].name, given[i]);
  return ended_;
}

absl::Status PointWriter::Assemble() {
  HASHERY_RETURN_IF_ERROR(ended_);
  ended_ = absl::FailedPreconditionError("it is already finished");
  for (size_t i = 0; i < arrays_.size(); ++i) {
    cloud_.arrays.push_back({arrays_[i].name, arrays_[i].type.Times(length_), spools_[i].get()});
  }
  const bool are_whole = !cloud_.colors.empty() && !IsFloat(arrays_[cloud_.colors[0]].type.dtype);
  cloud_.color_max = color_max_.value_or(std::max(brightest_.color_max(), are_whole ? 255.0 : 1.0));
  if (extension_ == ".npz") HASHERY_RETURN_IF_ERROR(WriteNpz(*file_, cloud_.arrays, metadata_));
  if (extension_ == ".ply") HASHERY_RETURN_IF_ERROR(WritePly(*file_, cloud_));
  if (extension_ == ".pcd") HASHERY_RETURN_IF_ERROR(WritePcd(*file_, cloud_));
  return file_->Commit();
}

}  // namespace hashery::formats
