// When a call is sent again, and under which id. No server takes part.
#include <unistd.h>

#include "client/cpp/retry/retrier.h"
#include "tests/client/client_fixture.h"

namespace hashery {
namespace {

// Gives each attempt the next of `outcomes`, and then the last for ever.
absl::Status Retry(const ConnectOptions& options, const std::vector<absl::Status>& outcomes,
                   size_t& attempts) {
  attempts = 0;
  return internal::Retrier("host:1", options, [](milliseconds) {})
      .Run(internal::Effect::kWrite, [&](internal::Timeout left) {
        EXPECT_EQ(left.has_value(), options.timeout.has_value());
        if (attempts > 0 && left) {
          EXPECT_LT(*left, *options.timeout);
        }
        return outcomes[std::min(attempts++, outcomes.size() - 1)];
      });
}

TEST(RetrierTest, OnlyAnUnavailableServerIsTriedAgain) {
  const absl::Status gone = absl::UnavailableError("gone");
  const absl::Status full = absl::ResourceExhaustedError("full");
  size_t attempts = 0;
  ASSERT_OK(Retry({}, {gone, gone, absl::OkStatus()}, attempts));
  EXPECT_EQ(attempts, 3);
  EXPECT_EQ(Retry({}, {full}, attempts), full);
  EXPECT_EQ(attempts, 1);
  EXPECT_THAT(Retry({}, {gone, full}, attempts), FailsWith(full.code(), "unknown"));
}

TEST(RetrierTest, RetriesEndWithTheRetryTimeOrTheTimeout) {
  const absl::Status gone = absl::UnavailableError("gone");
  size_t attempts = 0;
  EXPECT_THAT(Retry({.retry_time = {}}, {gone}, attempts), FailsWith(gone.code(), "host:1"));
  EXPECT_EQ(attempts, 1);
  EXPECT_THAT(
      Retry({.timeout = milliseconds(50), .retry_time = milliseconds::max()}, {gone}, attempts),
      FailsWith(gone.code(), "unknown"));
}

TEST(RequestIdsTest, WritesInFlightHaveClientsOfTheirOwnAndAnIdleClientCountsOn) {
  internal::RequestIds ids;
  const RequestId first = ids.Take();
  EXPECT_NE(ids.Take().client, first.client);
  ids.Release(first);
  const RequestId next = ids.Take();
  EXPECT_EQ(std::tuple(next.client, next.sequence, next.oldest_pending),
            std::tuple(first.client, 2U, 2U));
}

TEST(RequestIdsTest, ForkedChildLeavesItsParentsClients) {
  internal::RequestIds ids;
  const RequestId parents = ids.Take();
  ids.Release(parents);
  EXPECT_EXIT(_exit(ids.Take().client == parents.client ? 1 : 0), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace hashery
