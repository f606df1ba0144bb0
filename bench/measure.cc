#include "bench/measure.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "absl/strings/str_format.h"
#include "engine/storage/file_system.h"

namespace hashery::bench {

void Run::Report(const std::string& name, double value, const std::string& unit) {
  std::cerr << absl::StrFormat("%-48s %10.4g %s\n", name, value, unit);
  figures.push_back({name, value, unit});
}

void Run::ReportRate(const std::string& name, int64_t elements, double seconds,
                     const std::string& ceiling) {
  const double rate = static_cast<double>(elements) / seconds / 1e9;
  Report(name, rate, "G/s");
  const auto measured = std::ranges::find(figures, "ceiling." + ceiling, &Figure::name);
  if (measured != figures.end()) Report(name + "_share", rate / measured->value, "of " + ceiling);
}

void Run::LeaveOut(const std::string& peer, const absl::Status& reason) {
  std::cerr << peer << " is left out: " << reason.message() << '\n';
  left_out[peer] = std::string(reason.message());
}

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

absl::StatusOr<double> MedianSeconds(Device& device, int repeats, const Action& work,
                                     const Action& prepare) {
  std::vector<double> times;
  for (int i = 0; i <= repeats; ++i) {
    if (prepare) HASHERY_RETURN_IF_ERROR(prepare());
    HASHERY_RETURN_IF_ERROR(device.Wait());
    const double start = Now();
    HASHERY_RETURN_IF_ERROR(work());
    HASHERY_RETURN_IF_ERROR(device.Wait());
    if (i > 0) times.push_back(Now() - start);
  }
  return Quantile(times, 0.5);
}

absl::StatusOr<std::string> NewScratchFolder(const std::string& scratch) {
  std::string folder = std::filesystem::absolute(scratch) / "hashery-bench-XXXXXX";
  if (mkdtemp(folder.data()) != nullptr) return folder;
  return InvalidArgument("cannot make a folder in ", QuotedPath(scratch));
}

int64_t ResidentBytes(pid_t process) {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream(absl::StrCat("/proc/", process, "/statm")) >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

}  // namespace hashery::bench
