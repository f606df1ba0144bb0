#include "server/same_host/same_host_listener.h"

#include <fcntl.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "proto/same_host_terms.h"
#include "proto/spinning.h"
#include "server/same_host/conversation.h"

namespace hashery {

absl::StatusOr<std::unique_ptr<SameHostListener>> SameHostListener::Start(ServerContext& context,
                                                                          const std::string& path) {
  std::string name = "@hashery-" + absl::BytesToHexString(NewSecret());
  ListenAddress address = ListenAddress::Abstract(name.substr(1));
  if (!path.empty()) {
    // Clients may run in another folder, so the path becomes absolute.
    std::error_code ignored;
    name = std::filesystem::absolute(path, ignored);
    HASHERY_ASSIGN_OR_RETURN(address, ListenAddress::Parse("unix:" + name));
  }
  HASHERY_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Listener::Bind(address));
  v1::SameHost way_in;
  way_in.set_socket(name);
  way_in.set_gpu_uuid(context.runtime.device().uuid());
  context.invitations.Open(std::move(way_in));
  return std::unique_ptr<SameHostListener>(new SameHostListener(context, std::move(listener)));
}

// Few threads may spin, since with few cores one that spins keeps its own client from running.
SameHostListener::SameHostListener(ServerContext& context, std::unique_ptr<Listener> listener)
    : context_(context), listener_(std::move(listener)), spinners_(MostSpinners()) {
  listener_->Start([this](FileDescriptor socket) { Serve(std::move(socket)); });
}

void SameHostListener::Serve(FileDescriptor socket) {
  fcntl(socket.number(), F_SETFL, 0);  // A conversation blocks on its socket.
  absl::StatusOr<Allowance::Share> share = context_.admission.AdmitSocket();
  if (!share.ok()) {
    FramedSocket refused(std::move(socket));
    // A client whose hello could not be sent might not look for the reason.
    refused.SetPatience(std::chrono::milliseconds(50));
    refused.StartMessage();
    return Conversation::SendStatus(refused, share.status());
  }
  const MutexLock lock(mutex_);
  peers_.remove_if([](Peer& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(&SameHostListener::mutex_) {
    if (!ended.socket) ended.thread.join();
    return !ended.socket;
  });
  Peer& peer = peers_.emplace_back();
  FramedSocket& framed = peer.socket.emplace(std::move(socket));
  const auto converse = [this, &peer, &framed](Allowance::Share held) {
    Conversation(context_, framed, spinners_)
        .Run([this](const v1::Hello& hello, const Credential& credential) {
          return Greet(hello, credential);
        });
    held.reset();
    const MutexLock ending(mutex_);
    peer.socket.reset();
    closed_.NotifyAll();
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
  const MutexLock lock(mutex_);
  std::erase_if(clients_, [](const auto& client) { return client.second.expired(); });
  std::weak_ptr<StagingBuffers>& known = clients_[{hello.client(), credential}];
  std::shared_ptr<StagingBuffers> buffers = known.lock();
  if (buffers == nullptr) known = buffers = std::make_shared<StagingBuffers>(context_);
  return buffers;
}

void SameHostListener::Stop() {
  listener_->Stop();
  const MutexLock lock(mutex_);
  for (const Peer& peer : peers_) {
    if (peer.socket) peer.socket->StopReading();
  }
}

void SameHostListener::Drain(std::chrono::steady_clock::time_point deadline) {
  Stop();
  MutexLock lock(mutex_);
  for (const Peer& peer : peers_) {
    while (peer.socket && closed_.WaitUntil(mutex_, deadline)) continue;
    if (peer.socket) peer.socket->StopReadingAndWriting();
  }
  std::list<Peer> peers;
  peers.swap(peers_);
  lock.Unlock();
  for (Peer& peer : peers) peer.thread.join();
}

}  // namespace hashery
