#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/storage/frames.h"
#include "tests/engine/support/host.h"

namespace hashery::fuzz {

// A fuzzer cannot guess checksums, so an input whose first byte is odd is a list of frames, each a
// type byte, a 16-bit length and a payload, and gets them here. Any other is the file itself.
std::string FileFromInput(const FileHeader& header, const uint8_t* data, size_t size);
// Both forms of each sound file whose path ends so.
std::vector<std::string> InputsFrom(const FakeFileSystem& disk, const std::string& ending);

// A CPU device with one thread and little memory.
Device& SmallDevice();

// Tables "a" and "b", a grid "c" and an occupancy map "d", each with a snapshot and a log, after a
// kill.
const FakeFileSystem& SoundDisk();

// Works the session, which must then come back the same.
void UseAndRestart(std::unique_ptr<Host> host, FakeFileSystem& disk, const std::string& name);

}  // namespace hashery::fuzz
