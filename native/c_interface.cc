#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/core/internal/version.h"
#include "google/protobuf/arena.h"
#include "native/c_errors.h"
#include "native/hashery_native.h"
#include "native/hosted_server.h"
#include "native/kept_call.h"
#include "server/daemon.h"
#include "server/dispatch.h"

namespace hashery::native {
namespace {

std::string& LastError() {
  thread_local std::string message;
  return message;
}

GuestLine::Lent LentAt(void* address, int64_t bytes, bool is_on_gpu) {
  return {{static_cast<std::byte*>(address), static_cast<size_t>(std::max<int64_t>(bytes, 0))},
          is_on_gpu ? Memory::kGpu : Memory::kHost};
}

std::optional<void*> StreamOf(void* given) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return given == HASHERY_NO_STREAM ? std::nullopt : std::optional(given);
}

}  // namespace

int Report(const absl::Status& status) {
  if (!status.ok()) LastError() = std::string(status.message());
  return static_cast<int>(status.code());
}

}  // namespace hashery::native

using hashery::GuestLine;
using hashery::native::Report;

static_assert(HASHERY_HELD_BUFFER == GuestLine::kHeldBuffer);

struct HasheryServer {
  std::shared_ptr<hashery::HostedServer> hosted;
};

struct HasheryKeptCall {
  std::unique_ptr<hashery::KeptCall> kept;
};

struct HasheryLine {
  std::span<const GuestLine::Lent> Lend(const HasheryBuffer* given, int64_t count) {
    buffers.clear();
    for (const HasheryBuffer& each : std::span(given, count)) {
      buffers.push_back(
          hashery::native::LentAt(each.address, each.bytes, (each.flags & HASHERY_ON_GPU) != 0));
      buffers.back().is_room = (each.flags & HASHERY_ROOM) != 0;
    }
    return buffers;
  }

  std::shared_ptr<hashery::HostedServer> server;
  std::optional<GuestLine> line;  // Empty if a forked child opened it.
  std::vector<GuestLine::Lent> buffers;
  std::string reply;
  // Holds the messages of a call to some dozens of tables.
  alignas(std::max_align_t) std::array<char, size_t{64} << 10> arena_block;
};

const char* hashery_version() {
  static const auto* const version = new std::string(hashery::Version());
  return version->c_str();
}

const char* hashery_last_error() { return hashery::native::LastError().c_str(); }

int hashery_main(int argc, char** argv) { return hashery::RunDaemon(argc, argv); }

int hashery_server_start(const char* const* flags, int flag_count, int log_descriptor,
                         HasheryServer** server) {
  auto started = hashery::HostedServer::Start({flags, flags + flag_count}, log_descriptor);
  *server = started.ok() ? new HasheryServer{*started} : nullptr;
  return Report(started.status());
}

const char* hashery_server_address(const HasheryServer* server) {
  return server->hosted->address().c_str();
}

const char* hashery_server_gpu_uuid(const HasheryServer* server) {
  const std::string& uuid = server->hosted->gpu_uuid();
  return uuid.empty() ? nullptr : uuid.data();
}

int hashery_server_stop(HasheryServer* server, int saves) {
  return Report(server->hosted->Stop(saves != 0));
}

void hashery_server_free(HasheryServer* server) {
  if (server == nullptr) return;
  server->hosted->Stop().IgnoreError();
  delete server;
}

HasheryLine* hashery_line_open(HasheryServer* server) {
  auto* const line = new HasheryLine{server->hosted};
  if (line->server->CheckProcess().ok()) line->line.emplace(line->server->guests());
  return line;
}

void hashery_line_close(HasheryLine* line) {
  if (line != nullptr && line->server->CheckProcess().ok()) delete line;
}

void hashery_line_call(HasheryLine* line, const void* request, int64_t request_bytes,
                       const HasheryBuffer* buffers, int64_t buffer_count, void* stream,
                       HasheryReply* reply) {
  namespace v1 = hashery::v1;
  google::protobuf::Arena arena(line->arena_block.data(), line->arena_block.size());
  v1::SameHostRequest& asked = *v1::SameHostRequest::default_instance().New(&arena);
  v1::SameHostReply& answer = *v1::SameHostReply::default_instance().New(&arena);
  absl::Status status = line->server->CheckProcess();
  if (request_bytes < 0 || request_bytes > INT_MAX ||
      !asked.ParseFromArray(request, static_cast<int>(request_bytes))) {
    status.Update(hashery::InvalidArgument("the request is not an encoded SameHostRequest"));
  }
  reply->held_bytes = 0;
  if (status.ok()) {
    reply->held_bytes = line->line->Call(asked, line->Lend(buffers, buffer_count),
                                         hashery::native::StreamOf(stream), answer);
  } else {
    hashery::WriteFailure(status, *answer.mutable_outcome());
  }
  std::ignore = answer.SerializeToString(&line->reply);
  reply->message = line->reply.data();
  reply->message_bytes = std::ssize(line->reply);
}

int hashery_line_fetch(HasheryLine* line, int64_t offset, int64_t bytes, void* address,
                       int is_on_gpu) {
  if (const absl::Status status = line->server->CheckProcess(); !status.ok()) return Report(status);
  return Report(line->line->Fetch(offset, hashery::native::LentAt(address, bytes, is_on_gpu != 0)));
}

int hashery_kept_call_open(const char* request, int64_t request_bytes, const int64_t* widths,
                           int64_t entry_count, HasheryKeptCall** call) {
  auto kept = hashery::KeptCall::Parse({request, static_cast<size_t>(request_bytes)},
                                       {widths, static_cast<size_t>(entry_count)});
  if (!kept.ok()) return Report(kept.status());
  *call = new HasheryKeptCall{*std::move(kept)};
  return Report(absl::OkStatus());
}

void hashery_kept_call_close(HasheryKeptCall* call) { delete call; }

int hashery_kept_call_set_rule(HasheryKeptCall* call, const char* rule, int64_t rule_bytes,
                               double gradient_scale) {
  return Report(call->kept->SetRule({rule, static_cast<size_t>(rule_bytes)}, gradient_scale));
}

int hashery_kept_call_run(HasheryKeptCall* call, HasheryLine* line, const int64_t* counts,
                          const HasheryBuffer* buffers, int64_t buffer_count, void* stream,
                          const char* shown_receipts, char* new_receipts) {
  if (const absl::Status status = line->server->CheckProcess(); !status.ok()) return Report(status);
  const absl::StatusOr<bool> is_as_expected = call->kept->Run(
      *line->line, {counts, line->Lend(buffers, buffer_count), hashery::native::StreamOf(stream),
                    shown_receipts, new_receipts});
  return is_as_expected.value_or(true) ? Report(is_as_expected.status()) : HASHERY_OTHER_RESULTS;
}
