#pragma once

#include <cstdlib>
#include <string>

#include "grpcpp/version_info.h"

namespace hashery {

inline constexpr bool kGrpcHasEventEngine = GRPC_CPP_VERSION_MINOR >= 83;
inline constexpr const char* kGrpcExperiments = "GRPC_EXPERIMENTS";

// gRPC reads the variable once, as it starts. The user's entries win.
inline void ChooseGrpcExperiments(std::string choices) {
  if (const char* own = std::getenv(kGrpcExperiments)) choices.append(",").append(own);
  setenv(kGrpcExperiments, choices.c_str(), 1);
}

// Current gRPC hands each read, write and completion to its EventEngine's thread pool, and wakes a
// thread each time. Without it, the thread that polls a socket does the work, as in 1.51. The
// setting is the process's, so only programs call this, before any thread starts.
inline void BypassEventEngine() {
  if (!kGrpcHasEventEngine) return;
  ChooseGrpcExperiments("-event_engine_listener,-event_engine_callback_cq,-event_engine_client");
}

}  // namespace hashery
