#pragma once

#include <string>

namespace hashery {

// The release, such as "0.1.0".
std::string Version();

}  // namespace hashery
