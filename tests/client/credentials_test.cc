#include "client/cpp/transport/credentials.h"

#include "tests/client/client_fixture.h"

namespace hashery {
namespace {

TEST(CredentialsTest, TokenGoesUnencryptedOnlyToLoopbackUnlessAllowed) {
  for (const char* near : {"127.0.0.1:1", "127.9.9.9:1", "localhost:1", "[::1]:1", "unix:a"}) {
    ASSERT_OK(internal::LoadCredentials({near}, {.token = "t"}));
  }
  for (const char* far : {"127.example.test:1", "localhost.test:1", "192.0.2.1:1"}) {
    EXPECT_THAT(internal::LoadCredentials({"127.0.0.1:1", far}, {.token = "t"}),
                FailsWith(StatusCode::kInvalidArgument, "unencrypted"));
    ASSERT_OK(internal::LoadCredentials({far}, {.token = "t", .insecure = true}));
    ASSERT_OK(internal::LoadCredentials({far}, {.token = "t", .tls = {.enabled = true}}));
  }
}

using LocalTokenTest = ServerTest;

TEST_F(LocalTokenTest, ListenerBetweenTwoRunsOfTheServerGetsNoCall) {
  ASSERT_NO_FATAL_FAILURE(Start({.retry_time = {}, .transport = TransportKind::kGrpc}));
  server_.Kill();
  {
    // A real server that lets anyone in, at the first one's address.
    ServerProcess impostor;
    ASSERT_OK(impostor.Start({{"--listen", address_}, {"--insecure", ""}}));
    EXPECT_THAT(client_->CreateTable("leaked", spec_),
                FailsWith(StatusCode::kUnavailable, "has stopped"));
    EXPECT_THAT(client_->Backup("users", server_.PathOf("backup")),
                FailsWith(StatusCode::kUnavailable, "has stopped"));
    EXPECT_THAT(Client::Connect(address_).value().List().value(), ElementsAre());
  }
  ASSERT_OK(server_.Start());
  ASSERT_OK(users_->Find(Keys{1}));
}

}  // namespace
}  // namespace hashery
