#include "client/cli/printing/progress.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>

#include "client/cli/printing/value_text.h"

namespace hashery::cli {
namespace {

constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGHUP};
constexpr std::chrono::milliseconds kRedrawInterval(100);
constexpr absl::string_view kEraseLine = "\r\033[K";

volatile std::sig_atomic_t interrupted = 0;

// A signal that is ignored, as under nohup, stays so.
void HandleStopSignals(void (*handler)(int)) {
  for (const int number : kStopSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

Progress::Progress() : is_terminal_(isatty(STDERR_FILENO) != 0) {
  HandleStopSignals([](int) { interrupted = 1; });
}

Progress::~Progress() {
  Erase();
  HandleStopSignals(SIG_DFL);
}

absl::Status Progress::Show(absl::string_view verb, int64_t done, int64_t total,
                            absl::string_view unit) {
  if (interrupted != 0) return absl::CancelledError("interrupted");
  const auto now = std::chrono::steady_clock::now();
  if (!is_terminal_ || (is_shown_ && now - shown_at_ < kRedrawInterval)) return absl::OkStatus();
  is_shown_ = true;
  shown_at_ = now;
  std::cerr << kEraseLine << verb << ' ' << Grouped(done);
  if (total > 0 && done <= total) {
    std::cerr << " of " << Grouped(total) << ' ' << unit << " (" << 100 * done / total << "%)";
  } else {
    std::cerr << ' ' << unit;
  }
  std::cerr.flush();
  return absl::OkStatus();
}

std::function<absl::Status(int64_t, int64_t)> Progress::OfBytes(const char* verb) {
  constexpr int kMebibyteBits = 20;
  return [this, verb](int64_t done, int64_t total) {
    return Show(verb, done >> kMebibyteBits, total >> kMebibyteBits, "MiB");
  };
}

void Progress::Announce(absl::string_view work) {
  HandleStopSignals(SIG_DFL);
  is_shown_ = is_terminal_;
  if (is_shown_) std::cerr << kEraseLine << work << std::flush;
}

void Progress::Erase() {
  if (is_shown_) std::cerr << kEraseLine << std::flush;
  is_shown_ = false;
}

}  // namespace hashery::cli
