#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <utility>

namespace hashery {

// Passes bytes between two Unix sockets, one connection at a time, and loses a reply on request.
class LossyRelay {
 public:
  enum class Protocol : uint8_t { kGrpc, kSameHost };

  LossyRelay(const std::string& path, const std::string& server_path,
             Protocol protocol = Protocol::kGrpc)
      : protocol_(protocol), server_(AddressOf(server_path)), listener_(NewSocket()) {
    const sockaddr_un address = AddressOf(path);
    if (bind(listener_, AsGeneric(address), sizeof(address)) != 0 || listen(listener_, 1) != 0) {
      std::abort();
    }
    // Clients look for a local token beside the socket that they call.
    std::ignore = link((server_path + ".token").c_str(), (path + ".token").c_str());
    thread_ = std::thread([this] { Serve(); });
  }
  LossyRelay(const LossyRelay&) = delete;
  LossyRelay& operator=(const LossyRelay&) = delete;
  ~LossyRelay() {
    is_over_ = true;
    thread_.join();
    close(listener_);
  }

  // Passes on the next request that holds this text, and drops the connection when its reply comes.
  void LoseReplyTo(std::string text) { ReplaceReplyTo(std::move(text), ""); }
  // The same, but sends these bytes before it drops the connection.
  void ReplaceReplyTo(std::string text, std::string reply) {
    const std::scoped_lock lock(mutex_);
    marker_ = std::move(text);
    replacement_ = std::move(reply);
  }
  // Passes on requests, and from the one that holds this text on no reply, until Drop is called or
  // the client leaves.
  void WithholdRepliesFrom(std::string text) {
    withholds_ = true;
    LoseReplyTo(std::move(text));
  }
  void Drop() { withholds_ = false; }
  int losses() const { return losses_; }

 private:
  static constexpr int kPollMilliseconds = 10;

  static int NewSocket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }
  static const sockaddr* AsGeneric(const sockaddr_un& address) {
    return reinterpret_cast<const sockaddr*>(&address);
  }
  static sockaddr_un AddressOf(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof(address.sun_path) - 1);
    return address;
  }

  // Whether these HTTP/2 frames start a reply, and are not just pings and window updates.
  static bool HasHeaders(const std::string& frames) {
    constexpr size_t kFrameHeaderBytes = 9;
    const auto byte = [&](size_t i) -> size_t { return static_cast<unsigned char>(frames[i]); };
    for (size_t at = 0; at + kFrameHeaderBytes <= frames.size();
         at += kFrameHeaderBytes + (byte(at) << 16 | byte(at + 1) << 8 | byte(at + 2))) {
      if (byte(at + 3) == 1) return true;
    }
    return false;
  }

  bool TakeMarker(const std::string& request) {
    const std::scoped_lock lock(mutex_);
    if (marker_.empty() || request.find(marker_) == std::string::npos) return false;
    marker_.clear();
    return true;
  }

  void Serve() {
    for (pollfd waiting{listener_, POLLIN}; !is_over_;) {
      if (poll(&waiting, 1, kPollMilliseconds) <= 0) continue;
      const int client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
      const int server = NewSocket();
      if (connect(server, AsGeneric(server_), sizeof(server_)) == 0) Relay(client, server);
      close(client);
      close(server);
    }
  }

  void Relay(int client, int server) {
    std::array<pollfd, 2> ends = {{{client, POLLIN}, {server, POLLIN}}};
    bool is_withholding = false;
    for (bool is_doomed = false; !is_over_ && (withholds_ || !is_withholding);) {
      if (poll(ends.data(), ends.size(), kPollMilliseconds) <= 0) continue;
      const bool is_request = ends[0].revents != 0;
      std::string bytes(size_t{1} << 16, '\0');
      const ssize_t count = read(is_request ? client : server, bytes.data(), bytes.size());
      if (count <= 0) return;
      bytes.resize(count);
      if (is_request && TakeMarker(bytes)) (withholds_ ? is_withholding : is_doomed) = true;
      if (!is_request && is_withholding) continue;
      if (!is_request && is_doomed && (protocol_ == Protocol::kSameHost || HasHeaders(bytes))) {
        ++losses_;
        const std::scoped_lock lock(mutex_);
        send(client, replacement_.data(), replacement_.size(), MSG_NOSIGNAL);
        return;
      }
      if (send(is_request ? server : client, bytes.data(), count, MSG_NOSIGNAL) != count) return;
    }
  }

  const Protocol protocol_;
  const sockaddr_un server_;
  const int listener_;
  std::mutex mutex_;
  std::string marker_;       // Guarded by mutex_.
  std::string replacement_;  // Guarded by mutex_.
  std::atomic<int> losses_ = 0;
  std::atomic<bool> withholds_ = false;
  std::atomic<bool> is_over_ = false;
  std::thread thread_;
};

}  // namespace hashery
