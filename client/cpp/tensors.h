#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/formats/string_keys.h"
#include "engine/core/tensor.h"

// The tensors that the client's calls take and give.

// What both cudaStream_t and CUstream point to. Null is the default stream.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace hashery {

// A tensor of a reply. Copies share the bytes, which stay valid and unchanged for as long as any
// copy or view() lives, also past the Client and the server. The memory is then used again.
struct SharedTensor {
  TensorType type;
  // On the GPU, these are device addresses.
  std::span<const std::byte> data;
  Memory memory = Memory::kHost;
  std::shared_ptr<const void> owner;

  TensorView view() const { return {type, data, memory, owner}; }
  int64_t length() const { return type.shape.empty() ? 0 : type.shape.front(); }

  // The elements, or nothing if T is not the dtype or they are on the GPU.
  template <typename T>
  std::span<const T> values() const {
    if (type.dtype != DTypeOf<T>() || memory != Memory::kHost) return {};
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }
};

// A column's values in a reply, or a feature's.
struct NamedTensor {
  std::string name;
  SharedTensor values;
};

// Memory from Client::Allocate, to fill and pass to calls, whole or in part. Copies share it.
struct StagingTensor {
  TensorType type;
  std::span<std::byte> data;
  Memory memory = Memory::kHost;
  std::shared_ptr<const void> owner;

  TensorView view() const { return {type, data, memory, owner}; }
  int64_t length() const { return type.shape.empty() ? 0 : type.shape.front(); }

  // The elements, or nothing if T is not the dtype or they are on the GPU.
  template <typename T>
  std::span<T> values() const {
    if (type.dtype != DTypeOf<T>() || memory != Memory::kHost) return {};
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }
};

namespace internal {

inline const SharedTensor* FindNamed(const std::vector<NamedTensor>& tensors,
                                     absl::string_view name) {
  for (const NamedTensor& candidate : tensors) {
    if (candidate.name == name) return &candidate.values;
  }
  return nullptr;
}

// One element of a reply's `rows`, wherever they are.
absl::StatusOr<int64_t> RowAt(const SharedTensor& rows, int64_t position);

template <typename T>
struct EntryOf {
  using Number = T;
  static Shape ShapeFor(int64_t count) { return {count}; }
};
template <typename T, size_t Size>
struct EntryOf<std::array<T, Size>> {
  using Number = T;
  static Shape ShapeFor(int64_t count) { return {count, Size}; }
};

template <typename Range>
concept RangeOfNumbers =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::is_arithmetic_v<typename EntryOf<std::ranges::range_value_t<Range>>::Number> &&
    !std::is_same_v<std::ranges::range_value_t<Range>, char>;

}  // namespace internal

// A tensor argument: any of the tensor types, a contiguous range of n numbers, which is [n], or
// one of n std::array<T, k>, which is [n, k]. It takes over a temporary container, shares what has
// an `owner`, and borrows anything else. A range of strings is hashed at once, to be the keys of a
// table with `string_keys`.
// NOLINTBEGIN(google-explicit-constructor)
class TensorInput {
 public:
  TensorInput(TensorView view) : view_(std::move(view)) {}
  TensorInput(const SharedTensor& tensor) : view_(tensor.view()) {}
  TensorInput(const StagingTensor& tensor) : view_(tensor.view()) {}
  TensorInput(const Tensor& tensor) : view_(tensor.view()) {}
  TensorInput(Tensor&& tensor) {
    auto kept = std::make_shared<const Tensor>(std::move(tensor));
    view_ = kept->view();
    view_.owner = std::move(kept);
  }

  template <internal::RangeOfNumbers Range>
  TensorInput(Range&& values) {
    if constexpr (std::ranges::borrowed_range<Range>) {
      view_ = ViewOf(values);
    } else {
      auto kept = std::make_shared<std::remove_cvref_t<Range>>(std::forward<Range>(values));
      view_ = ViewOf(*kept);
      view_.owner = std::move(kept);
    }
  }

  template <RangeOfStrings Range>
  TensorInput(Range&& strings) : TensorInput(HashStrings(std::forward<Range>(strings))) {
    is_strings_ = true;
  }

  const TensorView& view() const { return view_; }
  bool is_strings() const { return is_strings_; }

 private:
  template <typename Range>
  static TensorView ViewOf(Range& values) {
    using Entry = internal::EntryOf<std::ranges::range_value_t<Range>>;
    const std::span span(std::ranges::data(values), std::ranges::size(values));
    return {{DTypeOf<typename Entry::Number>(), Entry::ShapeFor(std::ssize(span))},
            std::as_bytes(span)};
  }

  TensorView view_;
  bool is_strings_ = false;
};

// The values of an insert, as in {{"embedding", vectors}, {"clicks", counts}}.
class ColumnInputs {
 public:
  struct Column {
    std::string name;
    TensorInput values;
  };

  ColumnInputs() = default;
  ColumnInputs(std::vector<ColumnView> columns) : views_(std::move(columns)) {}
  ColumnInputs(std::initializer_list<Column> columns) {
    for (const auto& [name, values] : columns) views_.push_back({name, values.view()});
  }

  const std::vector<ColumnView>& views() const { return views_; }

 private:
  std::vector<ColumnView> views_;
};
// NOLINTEND(google-explicit-constructor)

// A call with a tensor on the GPU reads it after the work queued on `stream`, and its results are
// on that GPU. They are complete when the call returns, and once they are dropped their memory is
// reused after the work queued on `stream` by then. The stream must therefore outlive them.
struct ReadOptions {
  CUstream_st* stream = nullptr;
};

struct WriteOptions {
  // Sends a write that is over the server's size limit in parts, in order, each of them atomic.
  bool allow_split = false;
  CUstream_st* stream = nullptr;  // As in ReadOptions.
};

// From the error of a split write, or of a pipeline's insert whose return_columns were lost: how
// many leading elements are known to have been applied.
int64_t ElementsApplied(const absl::Status& status);

}  // namespace hashery
