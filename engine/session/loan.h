#pragma once

#include <optional>
#include <string>
#include <utility>

#include "engine/batching/job_context.h"
#include "engine/table/shared_arrays.h"

namespace hashery {

// A frozen table's memory, for as long as any reader has it mapped. All of its readers share one.
// Any thread may drop it, before the runtime is dropped.
class Loan {
 public:
  Loan(JobContext& context, SharedArrays shared) : context_(context), shared_(std::move(shared)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  const SharedArrays& shared() const { return shared_; }
  // Once the session has let go of the memory, this goes on counting it against its name's quotas.
  void CountAs(const std::string& name);

 private:
  JobContext& context_;
  SharedArrays shared_;
  std::optional<MemoryQuotas::Account> account_;
};

}  // namespace hashery
