#include <grpc/grpc.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "proto/event_engine.h"
#include "server/server.h"

namespace hashery {

void PrepareProcessToServe() {
  // For the socket files, which the group may use and others may not.
  umask(S_IRWXO);
  // Each session with a log keeps it open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // A limit on file size, or a reader of the log that has gone, fails a write and ends nothing.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  BypassEventEngine();
  // It is never undone. When its last user goes, gRPC 1.51 may wait ten seconds to clean up.
  grpc_init();
}

}  // namespace hashery
