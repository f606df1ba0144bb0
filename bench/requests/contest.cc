#include "bench/requests/contest.h"

#include <algorithm>
#include <future>

namespace hashery::bench {

void ReportScore(Run& run, Score score, const Entrant& entrant, const Traffic& traffic) {
  switch (score) {
    case Score::kKeys:
      return run.Report(entrant.name,
                        traffic.calls_per_second * static_cast<double>(entrant.keys) / 1e6,
                        "M keys/s");
    case Score::kCalls:
      return run.Report(entrant.name, traffic.calls_per_second / 1e3, "k calls/s");
    case Score::kLatency:
      run.Report(entrant.name + ".median", traffic.Microseconds(0.5), "us");
      return run.Report(entrant.name + ".p99", traffic.Microseconds(0.99), "us");
  }
}

absl::Status Contest(Run& run, Score score, int callers, double seconds,
                     const std::vector<Entrant>& entrants) {
  std::vector<Crowd> crowds;
  for (const Entrant& entrant : entrants) {
    HASHERY_ASSIGN_OR_RETURN(crowds.emplace_back(),
                             WithContext(Crowd::Connect(callers, entrant.caller), entrant.name));
  }
  HASHERY_ASSIGN_OR_RETURN(const std::vector<Traffic> traffic, DriveInTurns(crowds, seconds));
  for (size_t i = 0; i < entrants.size(); ++i) ReportScore(run, score, entrants[i], traffic[i]);
  return absl::OkStatus();
}

absl::StatusOr<Contenders> Contenders::Start(Run& run) {
  // Valkey is no faster with more, and takes a minute to load 100 million.
  constexpr int64_t kMostValkeyKeys = 10'000'000;
  std::vector<std::string> devices = {run.device.name()};
  if (!run.alone && !run.device.is_cpu()) devices.emplace_back("cpu");
  absl::StatusOr<Valkey> valkey =
      run.alone ? absl::CancelledError("--alone was given") : Valkey::Start(run);
  std::future<absl::Status> loading = std::async(std::launch::async, [&] {
    return valkey.ok() ? valkey->Load(std::min(run.served_keys, kMostValkeyKeys)) : valkey.status();
  });
  Contenders all;
  for (const std::string& device : devices) {
    HASHERY_ASSIGN_OR_RETURN(all.tables.emplace_back(),
                             ServedTable::Start(run, device, run.served_keys));
  }
  if (const absl::Status loaded = loading.get(); loaded.ok()) {
    all.valkey = *std::move(valkey);
  } else {
    run.LeaveOut("Valkey", loaded);
  }
  return all;
}

}  // namespace hashery::bench
