#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// Each NAME_fuzz.cc defines LLVMFuzzerTestOneInput and Seeds.

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace hashery::fuzz {

// Sound inputs for the fuzzer to start from.
std::vector<std::string> Seeds();

// A path in a folder of this process's own, which is removed when it exits.
std::string ScratchPath(absl::string_view name);
// Writes a file there, and returns its path.
std::string ScratchFile(absl::string_view name, const uint8_t* data, size_t size);
std::string ReadFile(const std::string& path);

// Ends the run as a crash if a promise is broken.
void Require(bool holds, const char* promise);
void RequireOk(const absl::Status& status);

}  // namespace hashery::fuzz
