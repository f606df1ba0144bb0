#include "client/cli/commands/labels.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/formats/arrays/values.h"
#include "client/formats/text/spec_text.h"
#include "engine/core/status.h"

namespace hashery::cli {

bool IsLabel(absl::string_view name) {
  std::string plain = absl::AsciiStrToLower(name);
  plain.erase(plain.find_last_not_of("0123456789_-. ") + 1);
  const std::string last_word = plain.substr(plain.find_last_of("_-. ") + 1);
  for (const absl::string_view word :
       {"id", "ids", "idx", "index", "ring", "line", "tag", "type", "code", "mask", "laser", "beam",
        "return", "object", "sem"}) {
    if (last_word == word) return true;
  }
  std::erase_if(plain, [](char c) { return !absl::ascii_isalnum(c); });
  for (const absl::string_view end :
       {"classification", "class",    "classes",         "label",
        "labels",         "category", "semantic",        "semantics",
        "instance",       "segment",  "cluster",         "channel",
        "flag",           "flags",    "returnnumber",    "numberofreturns",
        "userdata",       "sourceid", "classid",         "labelid",
        "instanceid",     "objectid", "edgeofflightline"}) {
    if (absl::EndsWith(plain, end)) return true;
  }
  return false;
}

absl::StatusOr<FeatureSpec> ParseFeatureFlag(absl::string_view text) {
  HASHERY_ASSIGN_OR_RETURN(FeatureSpec feature, formats::ParseFeature(text));
  if (feature.name == text && IsLabel(text)) feature.rule = FeatureRule::kLatest;
  return feature;
}

Tensor MeansWithLabels(const VoxelizeReply& reply, const Tensor& points,
                       const std::vector<std::string>& columns, int64_t first) {
  Tensor means = Tensor::CopyOf(reply.means.view());
  const DType dtype = points.type.dtype;
  const std::span<const int64_t> kept = reply.point_indices.values<int64_t>();
  const std::span<const int64_t> starts = reply.point_row_splits.values<int64_t>();
  for (int64_t column = first; column < std::ssize(columns); ++column) {
    if (!IsLabel(columns[column])) continue;
    const auto offset = [&](int64_t row) {
      return (row * std::ssize(columns) + column) * ByteWidth(dtype);
    };
    for (int64_t voxel = 0; voxel < means.length(); ++voxel) {
      std::map<double, int64_t> votes;
      for (int64_t i = starts[voxel]; i < starts[voxel + 1]; ++i) {
        const double label = formats::LoadNumber(dtype, &points.data[offset(kept[i])]);
        if (!std::isnan(label)) ++votes[label];
      }
      if (votes.empty()) continue;
      const auto winner =
          std::ranges::max_element(votes, {}, [](const auto& v) { return v.second; });
      formats::StoreFloat(winner->first, dtype, &means.data[offset(voxel)]);
    }
  }
  return means;
}

}  // namespace hashery::cli
