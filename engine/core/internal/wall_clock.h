#pragma once

#include <chrono>

namespace hashery {

// This host's clock, on the scale of a grid's default times.
inline double SecondsSince1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace hashery
