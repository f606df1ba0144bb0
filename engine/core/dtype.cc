#include "engine/core/dtype.h"

#include <array>
#include <string>

#include "engine/core/internal/names.h"
#include "engine/core/status.h"

namespace hashery {
namespace {

struct Description {
  absl::string_view name;
  int64_t bytes;
};

constexpr std::array<Description, 13> kDescriptions = {{{"bool", 1},
                                                        {"int8", 1},
                                                        {"int16", 2},
                                                        {"int32", 4},
                                                        {"int64", 8},
                                                        {"uint8", 1},
                                                        {"uint16", 2},
                                                        {"uint32", 4},
                                                        {"uint64", 8},
                                                        {"float16", 2},
                                                        {"bfloat16", 2},
                                                        {"float32", 4},
                                                        {"float64", 8}}};

const Description& Describe(DType dtype) { return kDescriptions.at(static_cast<int>(dtype) - 1); }

}  // namespace

int64_t ByteWidth(DType dtype) { return Describe(dtype).bytes; }

absl::string_view Name(DType dtype) { return Describe(dtype).name; }

absl::StatusOr<DType> ParseDType(absl::string_view name) {
  std::string known;
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i + 1);
    absl::StrAppend(&known, i == 0 ? "" : ", ", kDescriptions[i].name);
  }
  return InvalidArgument("unknown dtype ", Quoted(name), ", expected one of ", known);
}

}  // namespace hashery
