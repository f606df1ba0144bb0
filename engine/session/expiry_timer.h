#pragma once

#include <memory>

#include "engine/session/session.h"

namespace hashery {

// Prods the sessions that have a time to live, so that their keys expire without traffic too.
class ExpiryTimer {
 public:
  // Until the session goes. It does nothing for one without a time to live.
  void Watch(const std::shared_ptr<Session>& session);
  void Stop() { clock_.Stop(); }

 private:
  WorkerPool clock_{1};
};

}  // namespace hashery
