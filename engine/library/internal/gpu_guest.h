#pragma once

// What it takes to share a GPU with the program that calls. It compiles without the toolkit, and is
// defined only in a build with CUDA.

#include "absl/status/status.h"
#include "engine/device/device.h"
#include "engine/library/spans.h"

namespace hashery::library {

// The calling thread's CUDA context, or null. Neither of these makes one, as cudaSetDevice would.
void* CurrentContext();
void RestoreContext(void* context);

// `device` is a GPU. The two checks need it to be current.
void MakeCurrent(Device& device);
// A fault on the GPU would end the whole program's use of it, so these refuse what would cause one.
absl::Status CheckOnGpu(Device& device, const void* data);
absl::Status CheckStream(Device& device, engine::Stream stream);

}  // namespace hashery::library
