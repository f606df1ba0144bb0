#include "server/same_host/framed_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstring>

namespace hashery {

bool FramedSocket::Fill(int flags) {
  while (!has_ended_) {
    const ssize_t count = recv(socket_.number(), buffer_.data(), buffer_.size(), flags);
    if (count > 0) {
      begin_ = 0;
      end_ = count;
      return true;
    }
    if (count < 0 && errno == EAGAIN && flags == MSG_DONTWAIT) break;
    has_ended_ = count == 0 || errno != EINTR;
  }
  return false;
}

bool FramedSocket::HasInput() { return begin_ < end_ || Fill(MSG_DONTWAIT) || has_ended_; }

std::optional<int64_t> FramedSocket::StartMessage() {
  if (!SkipRest()) return std::nullopt;
  std::array<std::byte, sizeof(uint32_t)> header{};
  for (std::byte& byte : header) {
    if (begin_ == end_ && !Fill(0)) return std::nullopt;
    byte = buffer_[begin_++];
  }
  return left_ = length_ = std::bit_cast<uint32_t>(header);
}

void FramedSocket::SetPatience(std::chrono::milliseconds patience) const {
  const timeval span{patience.count() / 1000, patience.count() % 1000 * 1000};
  setsockopt(socket_.number(), SOL_SOCKET, SO_RCVTIMEO, &span, sizeof(span));
}

bool FramedSocket::Next(const void** data, int* size) {
  if (left_ == 0 || (begin_ == end_ && !Fill(0))) return false;
  *data = &buffer_[begin_];
  *size = static_cast<int>(std::min(left_, end_ - begin_));
  BackUp(-*size);
  return true;
}

void FramedSocket::BackUp(int count) {
  begin_ -= count;
  left_ += count;
}

bool FramedSocket::SkipBytes(int64_t count) {
  const void* data = nullptr;
  for (int size = 0; count > 0; count -= size) {
    if (!Next(&data, &size)) return false;
  }
  BackUp(static_cast<int>(-count));
  return true;
}

bool FramedSocket::Send(const std::vector<SharedBytes>& pieces,
                        const FileDescriptor& passed) const {
  uint32_t length = 0;
  std::vector<iovec> parts = {{&length, sizeof(length)}};
  for (const auto& [bytes, owner] : pieces) {
    parts.push_back({const_cast<std::byte*>(bytes.data()), bytes.size()});
    length += bytes.size();
  }
  msghdr message{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (const int number = passed.number(); passed.is_open()) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    *rights = {CMSG_LEN(sizeof(number)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
  }
  for (std::span<iovec> left(parts); !left.empty();) {
    message.msg_iov = left.data();
    message.msg_iovlen = std::min<size_t>(left.size(), IOV_MAX);
    const ssize_t result = sendmsg(socket_.number(), &message, MSG_NOSIGNAL);
    if (result < 0 && errno == EINTR) continue;
    if (result < 0) return false;
    message.msg_controllen = 0;
    auto sent = static_cast<size_t>(result);
    for (; !left.empty() && sent >= left.front().iov_len; left = left.subspan(1)) {
      sent -= left.front().iov_len;
    }
    if (left.empty()) break;
    left.front() = {static_cast<char*>(left.front().iov_base) + sent, left.front().iov_len - sent};
  }
  return true;
}

bool FramedSocket::HasPeer() const {
  pollfd watch{socket_.number()};
  return poll(&watch, 1, 0) <= 0;
}

void FramedSocket::StopReading() const { shutdown(socket_.number(), SHUT_RD); }

void FramedSocket::StopReadingAndWriting() const { shutdown(socket_.number(), SHUT_RDWR); }

}  // namespace hashery
