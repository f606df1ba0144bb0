#pragma once

#include <cstring>

// Values in the host's byte order, which is little-endian, at any address.

namespace hashery::formats {

template <typename T>
T Load(const void* in) {
  T value;
  std::memcpy(&value, in, sizeof(value));
  return value;
}

template <typename T>
void Store(T value, void* out) {
  std::memcpy(out, &value, sizeof(value));
}

}  // namespace hashery::formats
