#include "engine/device/trace_range.h"

#if HASHERY_WITH_CUDA && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

hashery::TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }
hashery::TraceRange::~TraceRange() { nvtxRangePop(); }
#else
hashery::TraceRange::TraceRange(const char* /*name*/) {}
hashery::TraceRange::~TraceRange() = default;
#endif
