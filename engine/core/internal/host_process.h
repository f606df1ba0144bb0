#pragma once

#include <csignal>

// What keeps a server out of the way of a program that holds it.

namespace hashery {

// A thread that starts while this lives takes none of the program's signals. A write to a closed
// pipe, or past a limit on file size, then only fails.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

// A forked child closes its copy of the descriptor at once, so that it keeps no lock, address or
// connection alive. For anything but a socket, call ForgetDescriptor before closing it.
void KeepFromChildren(int descriptor);
void ForgetDescriptor(int descriptor);

}  // namespace hashery
