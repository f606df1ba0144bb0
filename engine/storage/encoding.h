#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <type_traits>

#include "engine/storage/file_system.h"

namespace hashery {

static_assert(std::endian::native == std::endian::little, "numbers are stored as they are");

inline Bytes BytesIn(const std::string& text) { return std::as_bytes(std::span(text)); }

inline void AppendBytes(std::string& to, Bytes bytes) {
  to.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

// Each number or enumerator takes the size of its own type.
template <typename... Numbers>
void AppendNumbers(std::string& to, const Numbers&... numbers) {
  static_assert((std::is_scalar_v<Numbers> && ...));
  (to.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
}

// Element i of a packed array at any alignment.
template <typename Number>
Number NumberAt(Bytes array, int64_t i) {
  Number number;
  std::memcpy(&number, array.data() + i * sizeof(Number), sizeof(Number));
  return number;
}

// Reads bytes that cannot be trusted. Once a read fails, it and all later ones give zero or
// nothing, so a caller may check once, at the end.
class Decoder {
 public:
  explicit Decoder(Bytes bytes) : rest_(bytes) {}

  bool failed() const { return failed_; }
  bool at_end() const { return rest_.empty(); }

  Bytes TakeArray(int64_t count, int64_t width) {
    if (count < 0 || (width > 0 && count > std::ssize(rest_) / width)) Fail();
    if (failed_) return {};
    const Bytes taken = rest_.first(count * width);
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  template <typename Number>
  Number Take() {
    const Bytes bytes = TakeArray(1, sizeof(Number));
    return failed_ ? Number{} : NumberAt<Number>(bytes, 0);
  }

  // A number or enumerator that must be in a range. Gives `lowest` if it is not.
  template <typename Number>
  Number TakeBetween(Number lowest, Number highest) {
    const auto number = Take<Number>();
    if (number < lowest || number > highest) Fail();
    return failed_ ? lowest : number;
  }

  void Fail() {
    failed_ = true;
    rest_ = {};
  }

 private:
  Bytes rest_;
  bool failed_ = false;
};

}  // namespace hashery
