#include "engine/core/internal/version.h"

namespace hashery {

std::string Version() { return HASHERY_VERSION; }

}  // namespace hashery
