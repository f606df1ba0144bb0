#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace hashery {

// The pages of one delta, for one thread at a time. It may outlive its Client. A copy that applies
// them all, in order, is at version().
template <typename Page>
class ChangeReader {
 public:
  ChangeReader(ChangeReader&&) noexcept = default;
  ChangeReader& operator=(ChangeReader&&) noexcept = default;

  // The next page, which has written or erased keys, or nothing at the end. After an error, it asks
  // for the same page again.
  absl::StatusOr<std::optional<Page>> Next() { return next_(); }
  // The `since` of the next delta, which any process can keep and use. Take it after the last page,
  // when it also tells which later writes the pages have shown.
  std::string version() const { return version_(); }

 private:
  friend class GridHandle;
  friend class OccupancyHandle;
  friend class TableHandle;
  using Source = std::function<absl::StatusOr<std::optional<Page>>()>;
  ChangeReader(Source next, std::function<std::string()> version)
      : next_(std::move(next)), version_(std::move(version)) {}

  Source next_;
  std::function<std::string()> version_;
};

}  // namespace hashery
