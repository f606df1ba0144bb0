#include "server/grpc/event_loop.h"

#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <future>
#include <thread>

#include "grpcpp/alarm.h"
#include "grpcpp/server_builder.h"

namespace hashery {
namespace {

using std::chrono::seconds;

TEST(EventLoopTest, EachThreadOfARelayStandsInForThoseThatAreHeldUp) {
  constexpr int kFewestThreads = 4;
  std::array<std::promise<void>, kFewestThreads> begun;
  std::array<grpc::Alarm, kFewestThreads> alarms;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  EventLoop loop(grpc::ServerBuilder().AddCompletionQueue());
  // Before the start, so that no helper ever waits in gRPC.
  loop.ExpectLoad(seconds(60));
  loop.ExpectCallsLike(0);
  loop.Start(/*spinners=*/2);
  for (int i = 0; i < kFewestThreads; ++i) {
    const std::future<void> has_begun = begun.at(i).get_future();
    alarms.at(i).Set(loop.queue(), gpr_time_0(GPR_CLOCK_MONOTONIC),
                     EventLoop::Then([&, i, released](bool /*succeeded*/) {
                       begun.at(i).set_value();
                       released.wait();
                     }));
    const auto deadline = std::chrono::steady_clock::now() + seconds(20);
    do {
      loop.ExpectCallsLike(0);
    } while (has_begun.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready &&
             std::chrono::steady_clock::now() < deadline);
    EXPECT_EQ(has_begun.wait_for(seconds(0)), std::future_status::ready) << "event " << i;
  }
  release.set_value();
}

TEST(EventLoopTest, TheLeaderTakesAnOfferOnlyWhileItPolls) {
  std::promise<void> begun;
  std::promise<void> release;
  EventLoop loop(grpc::ServerBuilder().AddCompletionQueue());
  const auto refused = [] { ADD_FAILURE() << "a refused offer ran"; };
  EXPECT_FALSE(loop.OfferToLeader(refused));
  loop.ExpectOffer(seconds(60));
  loop.Start(/*spinners=*/1);
  const auto work = [&] {
    begun.set_value();
    release.get_future().wait();
  };
  const auto deadline = std::chrono::steady_clock::now() + seconds(20);
  while (!loop.OfferToLeader(work)) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    std::this_thread::yield();
  }
  EXPECT_FALSE(loop.OfferToLeader(refused));
  EXPECT_EQ(begun.get_future().wait_for(seconds(20)), std::future_status::ready);
  EXPECT_FALSE(loop.OfferToLeader(refused));
  release.set_value();
}

}  // namespace
}  // namespace hashery
