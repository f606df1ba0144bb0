#include "client/formats/text/spec_text.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/formats/arrays/values.h"
#include "client/formats/string_keys.h"
#include "client/formats/text/number_parser.h"
#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery::formats {
namespace {

absl::StatusOr<ColumnDefault> ParseDefault(absl::string_view text, DType dtype) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, absl::ByAnyChar(":,"));
  const bool is_random = parts[0] == "uniform" || parts[0] == "normal";
  if (parts.size() == 1 && !is_random) {
    Tensor constant{{dtype}, std::string(ByteWidth(dtype), '\0')};
    HASHERY_RETURN_IF_ERROR(NumberParser('.').Parse(text, 1, dtype, constant.data.data()));
    return ColumnDefault(std::move(constant));
  }
  double first = 0;
  double second = 0;
  uint64_t seed = 0;
  if (!is_random || parts.size() < 3 || parts.size() > 4 || !absl::SimpleAtod(parts[1], &first) ||
      !absl::SimpleAtod(parts[2], &second) ||
      (parts.size() == 4 && !absl::SimpleAtoi(parts[3], &seed))) {
    return InvalidArgument("got ", Quoted(text), ", expected one number, uniform:LOW,HIGH[,SEED] ",
                           "or normal:MEAN,STDDEV[,SEED]");
  }
  if (parts[0] == "uniform") return ColumnDefault(UniformDefault{first, second, seed});
  return ColumnDefault(NormalDefault{first, second, seed});
}

std::string FormatRandom(absl::string_view kind, double first, double second, uint64_t seed) {
  return absl::StrCat(kind, ":", FormatNumber(first), ",", FormatNumber(second),
                      seed == 0 ? "" : absl::StrCat(",", seed));
}

// "int64", "float32x64" or "float32x4x4".
absl::StatusOr<TensorType> ParseType(absl::string_view text) {
  const std::vector<absl::string_view> parts = absl::StrSplit(text, 'x');
  TensorType type;
  HASHERY_ASSIGN_OR_RETURN(type.dtype, ParseDType(parts.front()));
  for (size_t i = 1; i < parts.size(); ++i) {
    if (!absl::SimpleAtoi(parts[i], &type.shape.emplace_back())) {
      return InvalidArgument("got ", Quoted(text), ", expected a type such as int64 or int32x3");
    }
  }
  return type;
}

std::string FormatType(const TensorType& type) {
  std::string text(Name(type.dtype));
  for (const int64_t length : type.shape) absl::StrAppend(&text, "x", length);
  return text;
}

}  // namespace

absl::Status ParseKey(absl::string_view text, TableSpec& table) {
  table.string_keys = text == "string";
  HASHERY_ASSIGN_OR_RETURN(table.key, table.string_keys ? StringKeyType() : ParseType(text));
  return absl::OkStatus();
}

std::string FormatKey(const TableSpec& table) {
  return table.string_keys ? "string" : FormatType(table.key);
}

absl::StatusOr<ColumnSpec> ParseColumn(absl::string_view text) {
  const absl::string_view head = text.substr(0, text.find('='));
  const size_t colon = head.find(':');
  if (colon == absl::string_view::npos) {
    return InvalidArgument("got ", Quoted(text), ", expected NAME:TYPE or NAME:TYPE=DEFAULT, ",
                           "such as embedding:float32x64");
  }
  ColumnSpec column{.name = std::string(head.substr(0, colon))};
  HASHERY_ASSIGN_OR_RETURN(column.type, ParseType(head.substr(colon + 1)));
  if (head != text) {
    HASHERY_ASSIGN_OR_RETURN(
        column.default_value,
        WithContext(ParseDefault(text.substr(head.size() + 1), column.type.dtype),
                    ColumnField(column.name) + ": default"));
  }
  return column;
}

std::string FormatColumn(const ColumnSpec& column) {
  const std::string value = FormatDefault(column.default_value);
  return absl::StrCat(column.name, ":", FormatType(column.type), value.empty() ? "" : "=", value);
}

std::string FormatDefault(const ColumnDefault& value) {
  std::string text;
  if (const auto* constant = std::get_if<Tensor>(&value)) {
    AppendValue(constant->type.dtype, constant->data.data(), text);
  } else if (const auto* uniform = std::get_if<UniformDefault>(&value)) {
    text = FormatRandom("uniform", uniform->low, uniform->high, uniform->seed);
  } else if (const auto* normal = std::get_if<NormalDefault>(&value)) {
    text = FormatRandom("normal", normal->mean, normal->stddev, normal->seed);
  }
  return text;
}

absl::StatusOr<FeatureSpec> ParseFeature(absl::string_view text) {
  const size_t colon = text.find(':');
  FeatureSpec feature{.name = std::string(text.substr(0, colon))};
  if (colon == absl::string_view::npos) return feature;
  const absl::string_view rule = text.substr(colon + 1);
  absl::string_view classes = rule;
  const bool is_vote = rule == "vote" || absl::ConsumePrefix(&classes, "vote:");
  HASHERY_ASSIGN_OR_RETURN(feature.rule, ParseFeatureRule(is_vote ? "vote" : rule));
  if (!is_vote || absl::SimpleAtoi(classes, &feature.classes)) return feature;
  return InvalidArgument("got ", Quoted(text), ", expected a vote's number of classes, as in ",
                         "label:vote:32");
}

std::string FormatFeature(const FeatureSpec& feature) {
  return absl::StrCat(feature.name, ":", feature.RuleToString());
}

std::string FormatNumber(double number) {
  std::string text;
  AppendValue(DType::kFloat64, reinterpret_cast<const char*>(&number), text);
  return text;
}

}  // namespace hashery::formats
