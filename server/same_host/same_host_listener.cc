#include "server/same_host/same_host_listener.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "engine/core/internal/names.h"
#include "proto/same_host_terms.h"
#include "proto/spinning.h"
#include "server/listen_address.h"
#include "server/same_host/conversation.h"

namespace hashery {
namespace {

constexpr std::chrono::milliseconds kShortWait(50);

absl::StatusOr<FileDescriptor> ListenAt(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (name.front() == '@') address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  FileDescriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (listener.is_open() &&
      bind(listener.number(), reinterpret_cast<const sockaddr*>(&address), length) == 0 &&
      listen(listener.number(), SOMAXCONN) == 0) {
    return listener;
  }
  return absl::FailedPreconditionError(absl::StrCat("cannot listen on ", Quoted(name), ": ",
                                                    std::generic_category().message(errno)));
}

// Clients may run in another folder, so the path becomes absolute.
absl::StatusOr<std::string> ClearPath(const std::string& path) {
  std::error_code ignored;
  std::string absolute = std::filesystem::absolute(path, ignored);
  HASHERY_ASSIGN_OR_RETURN(const ListenAddress address, ListenAddress::Parse("unix:" + absolute));
  HASHERY_RETURN_IF_ERROR(address.CheckPathIsFree());
  unlink(absolute.c_str());
  return absolute;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SameHostListener>> SameHostListener::Start(ServerContext& context,
                                                                          const std::string& path) {
  std::string file;
  if (!path.empty()) {
    HASHERY_ASSIGN_OR_RETURN(file, ClearPath(path));
  }
  const std::string name = file.empty() ? "@hashery-" + absl::BytesToHexString(NewSecret()) : file;
  HASHERY_ASSIGN_OR_RETURN(FileDescriptor socket, ListenAt(name));
  std::unique_ptr<SameHostListener> listener(
      new SameHostListener(context, std::move(socket), file));
  v1::SameHost way_in;
  way_in.set_socket(name);
  way_in.set_gpu_uuid(context.runtime.device().uuid());
  context.invitations.Open(std::move(way_in));
  listener->acceptor_ = std::thread(&SameHostListener::Accept, listener.get());
  return listener;
}

SameHostListener::SameHostListener(ServerContext& context, FileDescriptor listener,
                                   std::string path)
    : context_(context),
      listener_(std::move(listener)),
      path_(std::move(path)),

      // With few cores, a thread that spins keeps its own client from running.
      spinners_(MostSpinners()) {}

void SameHostListener::Accept() {
  while (true) {
    FileDescriptor socket(accept4(listener_.number(), nullptr, nullptr, SOCK_CLOEXEC));
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    peers_.remove_if([](Peer& peer) {
      if (!peer.socket) peer.thread.join();
      return !peer.socket;
    });
    lock.unlock();
    // A failure, such as having no descriptor left, may pass.
    socket.is_open() ? Serve(std::move(socket)) : std::this_thread::sleep_for(kShortWait);
  }
}

void SameHostListener::Serve(FileDescriptor socket) {
  absl::StatusOr<Allowance::Share> share = context_.admission.AdmitSocket();
  if (!share.ok()) {
    FramedSocket refused(std::move(socket));
    // A client whose hello could not be sent might not look for the reason.
    refused.SetPatience(kShortWait);
    refused.StartMessage();
    return Conversation::SendStatus(refused, share.status());
  }
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  Peer& peer = peers_.emplace_back();
  FramedSocket& framed = peer.socket.emplace(std::move(socket));
  const auto converse = [this, &peer, &framed](Allowance::Share held) {
    Conversation(context_, framed, spinners_)
        .Run([this](const v1::Hello& hello, const Credential& credential) {
          return Greet(hello, credential);
        });
    held.reset();
    const std::lock_guard ending(mutex_);
    peer.socket.reset();
    closed_.notify_all();
  };
  try {
    peer.thread = std::thread(converse, *std::move(share));
  } catch (const std::system_error& error) {
    Conversation::SendStatus(framed, ResourceExhausted("cannot start a thread: ", error.what()));
    peers_.pop_back();
  }
}

absl::StatusOr<std::shared_ptr<StagingBuffers>> SameHostListener::Greet(
    const v1::Hello& hello, const Credential& credential) {
  if (hello.client().size() != kSecretBytes) {
    return InvalidArgument("client: got ", hello.client().size(), " bytes, expected ",
                           kSecretBytes);
  }
  const std::lock_guard lock(mutex_);
  std::erase_if(clients_, [](const auto& client) { return client.second.expired(); });
  std::weak_ptr<StagingBuffers>& known = clients_[{hello.client(), credential}];
  std::shared_ptr<StagingBuffers> buffers = known.lock();
  if (buffers == nullptr) known = buffers = std::make_shared<StagingBuffers>(context_);
  return buffers;
}

void SameHostListener::Stop() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(stopping_, true)) return;
  if (!path_.empty()) unlink(path_.c_str());
  shutdown(listener_.number(), SHUT_RDWR);
  for (const Peer& peer : peers_) {
    if (peer.socket) peer.socket->StopReading();
  }
}

void SameHostListener::Drain(std::chrono::system_clock::time_point deadline) {
  Stop();
  if (acceptor_.joinable()) acceptor_.join();
  std::unique_lock lock(mutex_);
  closed_.wait_until(lock, deadline, [this] {
    return std::ranges::none_of(peers_, [](const Peer& peer) { return peer.socket.has_value(); });
  });
  for (const Peer& peer : peers_) {
    if (peer.socket) peer.socket->StopReadingAndWriting();
  }
  std::list<Peer> peers = std::move(peers_);
  peers_.clear();
  lock.unlock();
  for (Peer& peer : peers) peer.thread.join();
}

}  // namespace hashery
