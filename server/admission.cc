#include "server/admission.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <iterator>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"
#include "engine/storage/descriptors.h"

namespace hashery {
namespace {

absl::Status TooMany(absl::string_view things, int64_t limit) {
  return ResourceExhausted("the server has as many ", things, " open as --max-", things,
                           " allows, which is ", limit, "; try again later");
}

absl::StatusOr<Allowance::Share> TakeOne(Allowance& allowance, absl::string_view things) {
  if (Allowance::Share share = allowance.Take(1)) return share;
  return TooMany(things, allowance.limit());
}

uint64_t InodeOfSocket(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

// gRPC may close its own descriptor at any moment. The number may then be a file of the program's,
// whose POSIX locks closing a copy would drop.
FileDescriptor CopyIfOpen(int descriptor, uint64_t inode) {
  if (InodeOfSocket(descriptor) != inode) return FileDescriptor();
  FileDescriptor socket(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  return InodeOfSocket(socket.number()) == inode ? std::move(socket) : FileDescriptor();
}

bool IsFull(int socket) {
  pollfd writable{socket, POLLOUT};
  return poll(&writable, 1, 0) == 0;
}

// Peers on a Unix socket have no port, and all have one name.
bool HasPortOf(const FileDescriptor& socket, const std::string& peer_name) {
  sockaddr_in6 peer{};  // IPv4's has its port at the same place.
  socklen_t length = sizeof(peer);
  return getpeername(socket.number(), reinterpret_cast<sockaddr*>(&peer), &length) == 0 &&
         peer.sin6_family != AF_UNIX &&
         peer_name.ends_with(absl::StrCat(":", ntohs(peer.sin6_port)));
}

absl::Status TooManyBytes(const Allowance& allowance, int64_t bytes, absl::string_view flag) {
  return ResourceExhausted("the server cannot fit ", FormatByteSize(bytes), " more, with ",
                           FormatByteSize(allowance.used()), " held and ", flag, " at ",
                           FormatByteSize(allowance.limit()), "; try again later");
}

}  // namespace

Admission::Admission(const ServerLimits& limits)
    : max_connections_(limits.max_connections),
      queued_bytes_(limits.max_queued_bytes),
      calls_(limits.max_calls),
      streams_(limits.max_streams),
      sockets_(limits.max_sockets),
      buffers_(limits.max_buffers),
      buffer_bytes_(limits.max_buffer_bytes) {}

absl::StatusOr<Allowance::Share> Admission::AdmitBytes(int64_t bytes) {
  if (bytes < kFewestCountedBytes) return Allowance::Share();
  if (Allowance::Share share = queued_bytes_.TakeOrHaveAlone(bytes)) return share;
  return TooManyBytes(queued_bytes_, bytes, "--max-queued-bytes");
}

absl::StatusOr<Admission::CallShare> Admission::AdmitCall(
    absl::FunctionRef<std::string()> name_connection) {
  constexpr int kLastCallsOfAConnection = 8;
  constexpr int kRefusalsBetweenLooks = 1024;
  CallShare share{calls_.TakeWithin(1, calls_.limit() - calls_.limit() / 4)};
  if (share.count != nullptr) return share;

  HASHERY_ASSIGN_OR_RETURN(share.count, TakeOne(calls_, "calls"));
  std::string connection = name_connection();
  const MutexLock lock(mutex_);
  const auto caller = last_callers_.try_emplace(std::move(connection)).first;
  if (caller->second.calls == kLastCallsOfAConnection) {
    if (++caller->second.refusals_since_one_ended % kRefusalsBetweenLooks == 0) {
      CloseIfNotReading(caller->first);
    }
    return ResourceExhausted("the server has ", calls_.used(), " calls open, with --max-calls at ",
                             calls_.limit(),
                             ", and keeps the rest for other connections; read the replies to "
                             "earlier calls, and try again");
  }
  ++caller->second.calls;
  share.among_last = {nullptr, [this, caller](const void* /*nothing*/) {
                        const MutexLock ending(mutex_);
                        caller->second.refusals_since_one_ended = 0;
                        if (--caller->second.calls == 0) last_callers_.erase(caller);
                      }};
  return share;
}

absl::Status Admission::AdmitConnection(const FileDescriptor& socket) {
  HASHERY_RETURN_IF_ERROR(CheckDescriptorsFor(DescriptorUse::kConnection));
  const MutexLock lock(mutex_);
  if (std::ssize(connections_) >= max_connections_) ForgetClosedConnections();
  if (std::ssize(connections_) >= max_connections_) return TooMany("connections", max_connections_);
  connections_[socket.number()] = InodeOfSocket(socket.number());
  return absl::OkStatus();
}

// gRPC keeps a refused call until it has sent the refusal, so they would pile up behind a full
// socket.
void Admission::CloseIfNotReading(const std::string& connection) const {
  for (const auto& [descriptor, inode] : connections_) {
    if (!IsFull(descriptor)) continue;
    const FileDescriptor socket = CopyIfOpen(descriptor, inode);
    if (socket.is_open() && HasPortOf(socket, connection)) shutdown(socket.number(), SHUT_RDWR);
  }
}

void Admission::DropIfNotReading(const std::string& connection) {
  const MutexLock lock(mutex_);
  CloseIfNotReading(connection);
}

void Admission::DropAllConnections() {
  const MutexLock lock(mutex_);
  for (const auto& [descriptor, inode] : connections_) {
    const FileDescriptor socket = CopyIfOpen(descriptor, inode);
    if (socket.is_open()) shutdown(socket.number(), SHUT_RDWR);
  }
}

void Admission::ForgetClosedConnections() {
  std::erase_if(connections_,
                [](const auto& entry) { return InodeOfSocket(entry.first) != entry.second; });
}

absl::StatusOr<Allowance::Share> Admission::AdmitStream() { return TakeOne(streams_, "streams"); }

absl::StatusOr<Allowance::Share> Admission::AdmitSocket() {
  HASHERY_RETURN_IF_ERROR(CheckDescriptorsFor(DescriptorUse::kConnection));
  return TakeOne(sockets_, "sockets");
}

absl::StatusOr<Admission::BufferShares> Admission::AdmitBuffer(int64_t bytes) {
  HASHERY_RETURN_IF_ERROR(CheckDescriptorsFor(DescriptorUse::kFile));
  HASHERY_ASSIGN_OR_RETURN(Allowance::Share count, TakeOne(buffers_, "buffers"));
  Allowance::Share share = buffer_bytes_.Take(bytes);
  if (share == nullptr) return TooManyBytes(buffer_bytes_, bytes, "--max-buffer-bytes");
  return BufferShares{std::move(count), std::move(share)};
}

void Admission::Describe(ServerInfo& info) {
  for (const auto& [field, allowance] : {std::pair(&Usage::queued_bytes, &queued_bytes_),
                                         {&Usage::calls, &calls_},
                                         {&Usage::streams, &streams_},
                                         {&Usage::sockets, &sockets_},
                                         {&Usage::buffers, &buffers_},
                                         {&Usage::buffer_bytes, &buffer_bytes_}}) {
    info.usage.*field = allowance->used();
    info.limits.*field = allowance->limit();
  }
  info.limits.descriptors = DescriptorLimit();
  // Counting takes a system call for each connection, and each client with replicas asks once a
  // second. Counted every time, a thousand such clients would keep the server busy.
  constexpr int64_t kMostCountedEveryTime = 512;
  constexpr std::chrono::milliseconds kTimeBetweenCounts(250);
  const auto now = std::chrono::steady_clock::now();
  const MutexLock lock(mutex_);
  if (std::ssize(connections_) <= kMostCountedEveryTime || now >= next_count_) {
    next_count_ = now + kTimeBetweenCounts;
    descriptors_ = OpenDescriptors();
    ForgetClosedConnections();
  }
  info.usage.descriptors = descriptors_;
  info.usage.connections = std::ssize(connections_);
  info.limits.connections = max_connections_;
}

absl::Status QueuedBytes::AdmitJob(int64_t bytes) {
  HASHERY_RETURN_IF_ERROR(RaiseTo(job_bytes_ + bytes));
  job_bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status QueuedBytes::RaiseTo(int64_t bytes) {
  if (bytes <= held_) return absl::OkStatus();
  // Given back first, so that a call that is alone is seen to be.
  share_.reset();
  held_ = 0;
  HASHERY_ASSIGN_OR_RETURN(share_, admission_.AdmitBytes(bytes));
  held_ = bytes;
  return absl::OkStatus();
}

}  // namespace hashery
