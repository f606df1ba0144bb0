#include "engine/core/version.h"

namespace hashery {

std::string Version() { return HASHERY_VERSION; }

}  // namespace hashery
