#include "engine/index/index.h"

#include "engine/index/linear_index.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<Index>> Index::Create(Device& device, IndexKind kind,
                                                     int64_t capacity,
                                                     const IndexOptions& options) {
  switch (kind) {
    case IndexKind::kLinear:
      return NewLinearIndex(device, capacity, options);
  }
  return InvalidArgument("unknown index ", static_cast<int>(kind));
}

}  // namespace hashery
