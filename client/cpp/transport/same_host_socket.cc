#include "client/cpp/transport/same_host_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <limits>
#include <system_error>

#include "client/cpp/transport/early_end.h"
#include "engine/core/status.h"
#include "proto/spinning.h"

namespace hashery::internal {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);
// Holds every message but one whose staging buffer was refused.
constexpr size_t kUsualMessageBytes = size_t{64} << 10;
constexpr size_t kMostKeptBytes = size_t{1} << 20;

absl::Status SocketError() {
  return absl::UnavailableError(
      absl::StrCat("same-host socket: ", std::generic_category().message(errno)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SameHostSocket>> SameHostSocket::Connect(absl::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.empty() || name.size() >= sizeof(address.sun_path)) {
    return absl::UnavailableError("same-host socket: its name is empty or too long");
  }
  name.copy(address.sun_path, name.size());
  if (name.front() == '@') address.sun_path[0] = '\0';

  auto opened = std::make_unique<SameHostSocket>();
  const int number = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (number < 0) return SocketError();
  opened->socket_.Reset(number);
  if (connect(number, reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + name.size()) != 0) {
    return SocketError();
  }
  return opened;
}

absl::Status SameHostSocket::Send(const v1::SameHostRequest& request, const Deadline& deadline) {
  const auto length = static_cast<uint32_t>(request.ByteSizeLong());
  const size_t total = kLengthBytes + length;
  bytes_.resize(std::max({bytes_.size(), total, kUsualMessageBytes}));
  std::memcpy(bytes_.data(), &length, kLengthBytes);
  (void)request.SerializeWithCachedSizesToArray(bytes_.data() + kLengthBytes);
  for (size_t sent = 0; sent < total;) {
    const ssize_t count = send(socket_.get(), bytes_.data() + sent, total - sent, MSG_NOSIGNAL);
    if (count >= 0) {
      sent += count;
    } else if (errno == EAGAIN || errno == EINTR) {
      HASHERY_RETURN_IF_ERROR(Await(POLLOUT, deadline));
    } else {
      return SocketError();
    }
  }
  return absl::OkStatus();
}

absl::Status SameHostSocket::Receive(v1::SameHostReply& reply, Descriptor& descriptor,
                                     const Deadline& deadline, int32_t most_bytes) {
  const auto start = std::chrono::steady_clock::now();
  HASHERY_ASSIGN_OR_RETURN(size_t received, SpinForReply(descriptor));
  const auto read_until = [&](size_t total) -> absl::Status {
    if (bytes_.size() < total) bytes_.resize(total);
    while (received < total) {
      HASHERY_RETURN_IF_ERROR(Await(POLLIN, deadline));
      HASHERY_ASSIGN_OR_RETURN(const size_t count, ReadSome(received, descriptor));
      received += count;
    }
    return absl::OkStatus();
  };
  HASHERY_RETURN_IF_ERROR(read_until(kLengthBytes));
  was_last_call_brief_ = std::chrono::steady_clock::now() - start < kLongestBriefCall;
  int32_t length = 0;
  std::memcpy(&length, bytes_.data(), kLengthBytes);
  const bool fits = length >= 0 && length <= most_bytes;
  if (fits) HASHERY_RETURN_IF_ERROR(read_until(kLengthBytes + length));
  // Anything after the reply is the server's last word before it closes the socket.
  if (!fits || !reply.ParseFromArray(bytes_.data() + kLengthBytes, length)) {
    return absl::InternalError("the server's reply on the same-host channel is malformed");
  }
  if (bytes_.size() > kMostKeptBytes) bytes_ = std::vector<uint8_t>();
  return absl::OkStatus();
}

absl::Status SameHostSocket::Await(int16_t event, const Deadline& deadline) const {
  for (pollfd watched{socket_.get(), event};;) {
    const Timeout left = EarlyEnd::Slice(deadline.left());
    const int64_t milliseconds =
        left ? std::min<int64_t>(left->count(), std::numeric_limits<int>::max()) : -1;
    const int ready = poll(&watched, 1, static_cast<int>(milliseconds));
    if (ready > 0) return absl::OkStatus();
    if (ready < 0 && errno != EINTR) return SocketError();
    if (milliseconds == 0 || EarlyEnd::HasCome()) return absl::DeadlineExceededError("timed out");
  }
}

absl::StatusOr<size_t> SameHostSocket::ReadSome(size_t offset, Descriptor& descriptor) {
  iovec free_space{bytes_.data() + offset, bytes_.size() - offset};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // With space for exactly one descriptor, the system closes any more.
  msghdr message{.msg_iov = &free_space,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t count = recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
  if (count == 0) return absl::UnavailableError("the server closed the same-host socket");
  if (count < 0 && errno != EAGAIN && errno != EINTR) return SocketError();
  if (count < 0) return 0;
  if (const cmsghdr* passed = CMSG_FIRSTHDR(&message);
      passed != nullptr && passed->cmsg_level == SOL_SOCKET && passed->cmsg_type == SCM_RIGHTS &&
      passed->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(passed), sizeof(number));
    descriptor.Reset(number);
  }
  return count;
}

absl::StatusOr<size_t> SameHostSocket::SpinForReply(Descriptor& descriptor) {
  static std::atomic<int> spinners = 0;
  absl::StatusOr<size_t> received = 0;
  const auto has_come = [&] {
    received = ReadSome(0, descriptor);
    return !received.ok() || *received > 0;
  };
  if (++spinners <= MostSpinners()) {
    SpinUntil(has_come, was_last_call_brief_ ? kLongestBriefCall : kSpinTime);
  }
  --spinners;
  return received;
}

}  // namespace hashery::internal
