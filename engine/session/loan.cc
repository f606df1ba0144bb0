#include "engine/session/loan.h"

namespace hashery {

Loan::~Loan() {
  // The table has waited for its work, and this thread has no claim to a lane that computes.
  const OnLane lane(Lane::kCopies);
  shared_.arrays.clear();
}

void Loan::CountAs(const std::string& name) {
  int64_t bytes = 0;
  for (const auto& array : shared_.arrays) bytes += array == nullptr ? 0 : array->bytes();
  account_.emplace(context_.quotas, name).Settle(bytes);
}

}  // namespace hashery
