#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "bench/measure.h"
#include "bench/requests/echo.h"
#include "engine/core/internal/limits.h"
#include "engine/core/internal/version.h"
#include "engine/device/open_device.h"
#include "server/server.h"

namespace hashery::bench {
namespace {

constexpr const char* kFooter =
    R"(The JSON report goes to standard output, and progress to standard error.

Examples:
  hashery-bench > report.json
  hashery-bench --only ceilings,voxelize --scans scans/*.bin)";

struct Flags : Settings {
  std::string device = "auto";
  std::vector<std::string> only;
  std::string serve_echo;
};

using Suite = std::pair<std::string, absl::Status (*)(Run&)>;

std::vector<Suite> Suites() {
  return {
      {"ceilings", MeasureCeilings},     {"tables", MeasureTables},     {"churn", MeasureChurn},
      {"growth", MeasureGrowth},         {"scale", MeasureScale},       {"cpu", MeasureCpu},
      {"embeddings", MeasureEmbeddings}, {"voxelize", MeasureVoxelize}, {"grids", MeasureGrids},
      {"occupancy", MeasureOccupancy},   {"server", MeasureServer},     {"sweep", MeasureSweep},
      {"merging", MeasureMerging},       {"overload", MeasureOverload}, {"storage", MeasureStorage},
      {"points", MeasurePoints},         {"clients", MeasureClients},   {"shards", MeasureShards},
      {"eviction", MeasureEviction},     {"host", MeasureHostColumns}};
}

void PrintReport(const Run& run) {
  nlohmann::ordered_json report = {{"version", Version()},
                                   {"device", run.device.name()},
                                   {"device_description", run.device.description()},
                                   {"keys", run.keys},
                                   {"repeats", run.repeats},
                                   {"served_keys", run.served_keys},
                                   {"seconds", run.seconds},
                                   {"scans", run.scan_files},
                                   {"left_out", run.left_out}};
  for (const Figure& figure : run.figures) {
    report["figures"][figure.name] = {{"value", figure.value}, {"unit", figure.unit}};
  }
  std::cout << report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

std::string InstalledValkey() {
  const char* path = std::getenv("PATH");
  for (const char* name : {"valkey-server", "redis-server"}) {
    for (const absl::string_view folder : absl::StrSplit(path == nullptr ? "" : path, ':')) {
      std::error_code ignored;
      if (std::filesystem::exists(absl::StrCat(folder, "/", name), ignored)) return name;
    }
  }
  return "";
}

absl::Status Measure(const Flags& flags) {
  PrepareProcessToServe();
  if (!flags.serve_echo.empty()) {
    return ServeEcho(flags.serve_echo == "callback" ? EchoKind::kCallback : EchoKind::kEventLoop);
  }
  HASHERY_ASSIGN_OR_RETURN(const OpenedDevice opened, OpenDevice(flags.device));
  Device& device = *opened.device;
  std::cerr << "device " << device.name() << ": " << opened.reason << '\n';
  Run run{static_cast<const Settings&>(flags), device};
  if (run.keys == 0) run.keys = int64_t{1} << (device.is_cpu() ? 22 : 26);
  if (run.served_keys == 0) run.served_keys = device.is_cpu() ? int64_t{1} << 22 : 100'000'000;
  run.valkey =
      run.valkey.empty() ? InstalledValkey() : std::filesystem::absolute(run.valkey).string();
  // The --beside command runs in another folder, so its paths must be absolute.
  for (std::string& word : run.beside) {
    std::error_code ignored;
    if (std::filesystem::exists(word, ignored)) word = std::filesystem::absolute(word);
  }
  absl::Status status;
  for (const auto& [name, measure] : Suites()) {
    if (flags.only.empty() ? name != "scale" && name != "overload"
                           : std::ranges::count(flags.only, name) > 0) {
      status = WithContext(measure(run), name);
      if (!status.ok()) break;
    }
  }
  // Also after a failure, with what was measured until then.
  PrintReport(run);
  return status;
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Measures the machine's ceilings, the engine and the server in one run.",
               "hashery-bench");
  app.footer(kFooter);
  app.add_option("--device", flags.device, "auto, cpu or cuda:N");
  app.add_option("--keys", flags.keys, "Keys in a table. Default 2^26 on a GPU, 2^22 on the CPU")
      ->check(CLI::Range(int64_t{1024}, kMaxElements));
  app.add_option("--repeats", flags.repeats, "Timed runs behind each median. Default 7")
      ->check(CLI::Range(1, 1000));
  app.add_option("--scans", flags.scan_files, "Lidar scans to voxelize. Default made-up ones");
  app.add_option("--scratch", flags.scratch_folder, "A folder on the disk to measure. Default .")
      ->check(CLI::ExistingDirectory);
  app.add_option("--served-keys", flags.served_keys,
                 "Keys in a server's table. Default 100M on a GPU, 2^22 on the CPU")
      ->check(CLI::Range(int64_t{1024}, kMaxElements));
  app.add_option("--seconds", flags.seconds, "How long each kind of traffic runs. Default 1")
      ->check(CLI::Range(0.01, 1e6));
  app.add_option("--valkey", flags.valkey, "The program to compare with. Default one on PATH")
      ->check(CLI::ExistingFile);
  app.add_option(
      "--beside", flags.beside,
      "A command that prints \"ready\" and keeps the GPU busy, to measure latencies beside");
  app.add_flag("--alone", flags.alone, "Leave out Valkey, and beside a GPU the CPU device");
  app.add_option("--serve-echo", flags.serve_echo)->group("");
  app.add_option("--only", flags.only,
                 "The parts to run, with commas between. Default all but scale, which grows a "
                 "table to 16 times --keys, and overload")
      ->delimiter(',')
      ->check(CLI::IsMember(Suites()));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const absl::Status status = Measure(flags);
  if (!status.ok()) std::cerr << "hashery-bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace hashery::bench

int main(int argc, char** argv) { return hashery::bench::Main(argc, argv); }
