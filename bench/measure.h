#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/device/device.h"

namespace hashery::bench {

inline constexpr double kMebibyte = 1 << 20;
// The two sizes of each job that shows how costs grow: a name and a factor.
inline constexpr std::array kScalingSizes = {std::pair("usual", 1), std::pair("tenfold", 10)};

struct Figure {
  std::string name;  // Such as "linear.find_hit".
  double value;
  std::string unit;
};

// What the flags of hashery-bench set. A count of 0 stands for the device's default.
struct Settings {
  int64_t keys = 0;
  int repeats = 7;
  std::vector<std::string> scan_files;
  std::string scratch_folder = ".";
  // For what is measured through a server.
  int64_t served_keys = 0;
  double seconds = 1;
  std::string valkey;
  std::vector<std::string> beside;
  bool alone = false;
};

// One run of the benchmark: its settings, and the figures so far.
struct Run : Settings {
  Device& device;
  std::vector<Figure> figures;
  // Each peer that could not be had, and why.
  std::map<std::string, std::string> left_out;

  // Also prints it to standard error, as progress.
  void Report(const std::string& name, double value, const std::string& unit);
  // Reports billions of elements a second, and its share of the named ceiling if that was measured.
  void ReportRate(const std::string& name, int64_t elements, double seconds,
                  const std::string& ceiling = "");
  void LeaveOut(const std::string& peer, const absl::Status& reason);
};

using Action = std::function<absl::Status()>;

double Now();
double Quantile(std::vector<double> values, double share);
int64_t ResidentBytes(pid_t process);
absl::StatusOr<std::string> NewScratchFolder(const std::string& scratch);

// The median time from the call of `work` until the device is idle, on the host's clock, after one
// run to warm up. `prepare` runs before each, outside the time.
absl::StatusOr<double> MedianSeconds(Device& device, int repeats, const Action& work,
                                     const Action& prepare = nullptr);

absl::Status MeasureCeilings(Run& run);
absl::Status MeasureTables(Run& run);
absl::Status MeasureChurn(Run& run);
absl::Status MeasureGrowth(Run& run);
absl::Status MeasureScale(Run& run);
absl::Status MeasureCpu(Run& run);
absl::Status MeasureEmbeddings(Run& run);
absl::Status MeasureEviction(Run& run);
absl::Status MeasureHostColumns(Run& run);
// The part of that which trains.
absl::Status MeasureHostEmbeddings(Run& run);
absl::Status MeasureVoxelize(Run& run);
absl::Status MeasureGrids(Run& run);
absl::Status MeasureOccupancy(Run& run);
absl::Status MeasureServer(Run& run);
absl::Status MeasureSweep(Run& run);
absl::Status MeasureMerging(Run& run);
absl::Status MeasureOverload(Run& run);
absl::Status MeasureStorage(Run& run);
absl::Status MeasurePoints(Run& run);
absl::Status MeasureClients(Run& run);
absl::Status MeasureShards(Run& run);

}  // namespace hashery::bench
