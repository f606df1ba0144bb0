#pragma once

namespace hashery {

// The whole of hasheryd, which takes over the process. Gives its exit status.
int RunDaemon(int argc, const char* const* argv);

}  // namespace hashery
