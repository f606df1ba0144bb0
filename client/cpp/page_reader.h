#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"

namespace hashery {

// The pages of one scan, for one thread at a time. It may outlive its Client, and destroying it
// cancels the rest of the scan.
template <typename Page>
class PageReader {
 public:
  PageReader(PageReader&&) noexcept = default;
  PageReader& operator=(PageReader&&) noexcept = default;

  // The next page, which is never empty, or nothing at the end. The end and an error are final:
  // later calls give the same.
  absl::StatusOr<std::optional<Page>> Next() { return next_(); }

 private:
  friend class GridHandle;
  friend class OccupancyHandle;
  friend class TableHandle;
  using Source = std::function<absl::StatusOr<std::optional<Page>>()>;
  explicit PageReader(Source next) : next_(std::move(next)) {}

  Source next_;
};

}  // namespace hashery
