#include "server/grpc/arrivals.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>
#include <string>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/device/cpu/host_memory.h"
#include "server/grpc/rpc.h"

// jemalloc's. It is null under a sanitizer, which brings its own allocator.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int mallctl(const char*, void*, size_t*, void*, size_t);

namespace hashery {
namespace {

constexpr int64_t kWidestMargin = int64_t{1} << 30;
// Memory fills no faster than this.
constexpr int64_t kBytesPerMillisecond = int64_t{8} << 20;

// The allocator otherwise keeps freed pages for some seconds. Arena 4096 stands for all.
void ReturnFreedPages() {
  if (mallctl != nullptr) mallctl("arena.4096.purge", nullptr, nullptr, nullptr, 0);
}

}  // namespace

Arrivals::Arrivals(Device& device)
    : device_(device), statm_(open("/proc/self/statm", O_RDONLY | O_CLOEXEC)) {
  timer_.Post([this] { Look(0); });
}

int64_t Arrivals::ResidentBytes() const {
  std::array<char, 128> text{};
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  if (pread(statm_.number(), text.data(), text.size() - 1, 0) > 0) {
    std::istringstream(text.data()) >> mapped_pages >> resident_pages;
  }
  // A GPU's host columns are its driver's pages, which the process does not map.
  const int64_t unmapped = device_.is_cuda() ? device_.budget(Placement::kHost).used() : 0;
  return resident_pages * sysconf(_SC_PAGESIZE) + unmapped;
}

void Arrivals::Look(int64_t before) {
  const int64_t margin = std::min(HostMemoryBytes() / 4, kWidestMargin);
  const int64_t mark = HostMemoryBytes() - margin;
  int64_t resident = ResidentBytes();
  const bool is_rising = resident > before;
  if (resident > mark && is_rising) {
    ReturnFreedPages();
    resident = ResidentBytes();
  }

  const MutexLock lock(mutex_);
  if (resident > mark && is_rising && !RefuseNewerHalf(Kind::kRequest) &&
      resident > mark + margin / 2) {
    RefuseNewerHalf(Kind::kStream);
  }
  ++looks_;
  const int64_t pause = std::max<int64_t>((mark - resident) / kBytesPerMillisecond, 1);
  timer_.PostAfter(std::chrono::milliseconds(pause), [this, resident] { Look(resident); });
}

bool Arrivals::RefuseNewerHalf(Kind kind) {
  // A small request comes and goes between two looks.
  const auto is_candidate = [kind, look = looks_](const Entry& entry) {
    return entry.kind == kind && !entry.is_refused && entry.first_look < look;
  };
  const int64_t half = (std::ranges::count_if(entries_, is_candidate) + 1) / 2;
  const absl::Status reason(
      kind == Kind::kRequest ? absl::StatusCode::kResourceExhausted
                             : absl::StatusCode::kUnavailable,
      absl::StrCat("the server is near the host's memory limit of ",
                   FormatByteSize(HostMemoryBytes()),
                   ", and cannot fit the messages that are arriving; try again later"));
  int64_t refused = 0;
  for (auto entry = entries_.begin(); refused < half; ++entry) {
    if (!is_candidate(*entry)) continue;
    entry->is_refused = true;
    EndAtOnce(*entry->call, reason);
    ++refused;
  }
  return refused > 0;
}

Arrivals::Arrival::Arrival(Arrivals& arrivals, grpc::ServerContext& call, Kind kind)
    : arrivals_(&arrivals) {
  const MutexLock lock(arrivals.mutex_);
  entry_ = arrivals.entries_.insert(arrivals.entries_.begin(), {&call, kind, arrivals.looks_});
}

bool Arrivals::Arrival::End() {
  Arrivals* const arrivals = std::exchange(arrivals_, nullptr);
  if (arrivals == nullptr) return false;
  const MutexLock lock(arrivals->mutex_);
  const bool is_refused = entry_->is_refused;
  arrivals->entries_.erase(entry_);
  return !is_refused;
}

}  // namespace hashery
