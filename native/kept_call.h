#pragma once

// A lookup or an update of many tables, which a trainer repeats in every step with other lists. Its
// message is made once, so a step neither encodes nor parses one. hashery_native.h describes
// the arguments.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/in_process_line.h"

namespace hashery {

// For one thread at a time.
class KeptCall {
 public:
  static constexpr size_t kReceiptBytes = 40;

  struct Arguments {
    const int64_t* counts = nullptr;
    std::span<const InProcessLine::Lent> buffers;
    std::optional<void*> stream;
    const char* shown_receipts = nullptr;
    char* new_receipts = nullptr;
  };

  static absl::StatusOr<std::unique_ptr<KeptCall>> Parse(absl::string_view request,
                                                         std::span<const int64_t> widths);

  absl::Status SetRule(absl::string_view rule, double gradient_scale);
  // Gives false if a lookup's results are not where, or not as wide as, the caller expects them.
  absl::StatusOr<bool> Run(InProcessLine& line, const Arguments& arguments);

 private:
  // A tensor of the request, whose length is `extra` more than one of a run's counts.
  struct List {
    v1::Tensor* tensor = nullptr;
    size_t count = 0;
    int64_t extra = 0;
    int64_t element_bytes = 0;
  };
  enum Field : uint8_t { kKeys, kRowSplits, kWeights, kVectors, kFields };

  KeptCall() = default;

  template <typename Entry>
  absl::Status AddEntry(Entry& entry);
  absl::Status AddList(Field field, List list);
  absl::Status PlaceLists(const Arguments& arguments);
  bool AreInPlace(const v1::PoolManyResponse& reply, const int64_t* bag_counts) const;

  v1::SameHostRequest request_;
  std::vector<int64_t> widths_;
  // These point into request_.
  std::vector<v1::Expectation*> expectations_;
  std::array<std::vector<List>, kFields> lists_;
  // Holds the reply for some dozens of tables.
  alignas(std::max_align_t) std::array<char, size_t{32} << 10> arena_block_{};
};

}  // namespace hashery
