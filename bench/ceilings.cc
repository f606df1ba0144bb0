#include "bench/measure.h"
#include "bench/steps.h"
#include "engine/device/executor.h"

namespace hashery::bench {

absl::Status MeasureCeilings(Run& run) {
  Device& device = run.device;
  // As much memory as a linear index of these keys has at load 0.5.
  const int64_t words = 4 * run.keys;
  HASHERY_ASSIGN_OR_RETURN(const auto memory, device.Allocate<uint64_t>(words));
  HASHERY_ASSIGN_OR_RETURN(const auto results, device.Allocate<uint64_t>(words));
  HASHERY_ASSIGN_OR_RETURN(const auto keys, device.Allocate<uint64_t>(run.keys));
  ForEach(device, words, MakeKeys{{run.keys, words, words, false}, memory.data()});
  ForEach(device, run.keys, MakeKeys{{0, run.keys, run.keys, false}, keys.data()});

  HASHERY_ASSIGN_OR_RETURN(const double copy, MedianSeconds(device, run.repeats, [&] {
                             device.Copy(results.data(), memory.data(), memory.bytes());
                             return absl::OkStatus();
                           }));
  run.Report("ceiling.copy", 2 * static_cast<double>(memory.bytes()) / copy / 1e9, "GB/s");

  const auto measure = [&](const std::string& name, const auto& step) -> absl::Status {
    HASHERY_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(device, run.repeats, [&] {
                               ForEach(device, run.keys, step);
                               return absl::OkStatus();
                             }));
    run.ReportRate(name, run.keys, seconds);
    return absl::OkStatus();
  };
  RandomReads reads{keys.data(), memory.data(), static_cast<uint64_t>(words), 1, results.data()};
  HASHERY_RETURN_IF_ERROR(measure("ceiling.one_read", reads));
  reads.depth = 2;
  HASHERY_RETURN_IF_ERROR(measure("ceiling.two_reads", reads));
  return measure("ceiling.random_write", RandomWrites{keys.data(), memory.data(), reads.words});
}

}  // namespace hashery::bench
