#include "server/dispatch.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "server/change_messages.h"
#include "server/embedding_messages.h"
#include "server/expectations.h"
#include "server/occupancy_messages.h"
#include "server/replication/group.h"
#include "server/table_messages.h"
#include "server/voxel_messages.h"

namespace hashery {
namespace {

template <typename Message>
using Field = Message* (v1::Outcome::*)();

constexpr int kMostReleasedClients = 4096;

// Null for a reply that has no receipt, or that gets it from a SessionInfo.
template <typename Message>
std::shared_ptr<Receipt> NewReceiptFor() {
  if constexpr (requires(Message reply) { reply.receipt(); } &&
                !std::is_same_v<Message, v1::Session>) {
    return std::make_shared<Receipt>();
  }
  return nullptr;
}

template <typename Result, typename Message>
void WriteWithReceipt(const Result& result, const std::shared_ptr<Receipt>& receipt, Message* reply,
                      ReplyTensors& tensors) {
  if constexpr (requires { WriteReply(result, reply, tensors); }) {
    WriteReply(result, reply, tensors);
  } else if constexpr (!std::is_same_v<Result, std::monostate>) {
    ToProto(result, reply);
  }
  if constexpr (requires { reply->receipt(); }) {
    if (receipt) reply->set_receipt(receipt->Encode());
  }
}

template <typename Result, typename Message>
Reply ReplyOf(Result result, Field<Message> field, std::shared_ptr<Receipt> receipt) {
  return [result = std::move(result), field, receipt = std::move(receipt)](v1::Outcome& outcome,
                                                                           ReplyTensors& tensors) {
    WriteWithReceipt(result, receipt, (outcome.*field)(), tensors);
  };
}

absl::StatusOr<SessionSpec> ReadSpec(const v1::CreateSessionRequest& message) {
  if (message.has_grid()) {
    HASHERY_ASSIGN_OR_RETURN(const GridSpec grid, FromProto(message.grid()));
    return SessionSpec::Of(grid);
  }
  if (message.has_occupancy()) {
    HASHERY_ASSIGN_OR_RETURN(const OccupancySpec map, FromProto(message.occupancy()));
    return SessionSpec::Of(map);
  }
  if (!message.has_table())
    return InvalidArgument("kind: expected a table or a grid, or an occupancy map");
  HASHERY_ASSIGN_OR_RETURN(const TableSpec table, FromProto(message.table()));
  return SessionSpec::Of(table);
}

// The fields that every verb's message has, or may have. Fails unless the caller has the right.
template <typename Verb, typename Message>
absl::StatusOr<verbs::Envelope> ReadEnvelope(const Permit& permit, Right right,
                                             const Message& message, const Caller& caller = {}) {
  constexpr bool kHasId = requires { message.request_id(); };
  static_assert(kHasId == Verb::kTraits.remembered_as.has_value(),
                "a verb is remembered exactly if its message has a request_id");
  HASHERY_RETURN_IF_ERROR(permit.Check(right, message.name()));
  verbs::Envelope envelope{.name = message.name(), .caller = caller};
  HASHERY_ASSIGN_OR_RETURN(envelope.caller.expect, FromProto(message.expect()));
  if constexpr (kHasId) envelope.id = permit.Scope(FromProto(message.request_id()));
  if constexpr (requires { message.shard(); }) envelope.shard = FromProto(message.shard());
  return envelope;
}

// For the requests of which one call may hold several.
Right RightFor(const v1::FindRequest& /*find*/) { return Right::kRead; }
Right RightFor(const v1::PoolRequest& pool) { return pool.insert() ? Right::kWrite : Right::kRead; }
Right RightFor(const v1::UpdateRequest& /*update*/) { return Right::kWrite; }

class Dispatcher {
 public:
  Dispatcher(ServerContext& context, const Permit& permit, const Caller& caller,
             const Answer& answer)
      : context_(context),
        runtime_(context.runtime),
        permit_(permit),
        caller_(caller),
        answer_(answer) {}

  // The switch has no default, so a call that is left out does not compile.
  void Run(const v1::Operation& call, ReadTensor read) const {
    using Call = v1::Operation;
    using Out = v1::Outcome;
    switch (call.request_case()) {
      case Call::kFind:
        return Submit(Right::kRead, call.find(), &Out::mutable_find, read);
      case Call::kInsert:
        return Submit(Right::kWrite, call.insert(), &Out::mutable_insert, read);
      case Call::kErase:
        return Submit(Right::kWrite, call.erase(), &Out::mutable_erase, read);
      case Call::kFindMany:
        return UnlessRefused(SubmitAll("finds", call.find_many().finds(), &Out::mutable_find_many,
                                       &v1::FindManyResponse::add_finds, read));
      case Call::kPool:
        return Submit(RightFor(call.pool()), call.pool(), &Out::mutable_pool, read);
      case Call::kPoolMany:
        return UnlessRefused(SubmitAll("pools", call.pool_many().pools(), &Out::mutable_pool_many,
                                       &v1::PoolManyResponse::add_pools, read));
      case Call::kUpdate:
        return Submit(Right::kWrite, call.update(), &Out::mutable_update, read);
      case Call::kUpdateMany:
        return UnlessRefused(SubmitAll("updates", call.update_many().updates(),
                                       &Out::mutable_update_many,
                                       &v1::UpdateManyResponse::add_updates, read));
      case Call::kReadRows:
        return Submit(Right::kRead, call.read_rows(), &Out::mutable_read_rows, read);
      case Call::kImportRows:
        return Submit(Right::kWrite, call.import_rows(), &Out::mutable_import_rows, read);
      case Call::kVoxelize:
        return UnlessRefused(Voxelize(call.voxelize(), read));
      case Call::kInsertPoints:
        return Submit(Right::kWrite, call.insert_points(), &Out::mutable_insert_points, read);
      case Call::kFindVoxels:
        return Submit(Right::kRead, call.find_voxels(), &Out::mutable_find_voxels, read);
      case Call::kFindNearest:
        return Submit(Right::kRead, call.find_nearest(), &Out::mutable_find_nearest, read);
      case Call::kEraseVoxels:
        return Submit(Right::kWrite, call.erase_voxels(), &Out::mutable_erase_voxels, read);
      case Call::kInsertScan:
        return Submit(Right::kWrite, call.insert_scan(), &Out::mutable_insert_scan, read);
      case Call::kFindCells:
        return Submit(Right::kRead, call.find_cells(), &Out::mutable_find_cells, read);
      case Call::kCastRays:
        return Submit(Right::kRead, call.cast_rays(), &Out::mutable_cast_rays, read);
      case Call::kScanCells:
        return Submit(Right::kRead, call.scan_cells(), &Out::mutable_scan_cells);
      case Call::kEraseCells:
        return Submit(Right::kWrite, call.erase_cells(), &Out::mutable_erase_cells);
      case Call::kReadCostmap:
        return Submit(Right::kRead, call.read_costmap(), &Out::mutable_read_costmap);
      case Call::kReadBlockChanges:
        return Submit(Right::kRead, call.read_block_changes(), &Out::mutable_read_block_changes);
      case Call::kReadChanges:
        return Submit(Right::kRead, call.read_changes(), &Out::mutable_read_changes);
      case Call::kReadVoxelChanges:
        return Submit(Right::kRead, call.read_voxel_changes(), &Out::mutable_read_voxel_changes);
      case Call::kApplyChanges:
        return Submit(Right::kWrite, call.apply_changes(), &Out::mutable_apply_changes, read);
      case Call::kRegisterPoints:
        return Submit(Right::kRead, call.register_points(), &Out::mutable_register_points, read);
      case Call::kMergeVoxels:
        return Submit(Right::kWrite, call.merge_voxels(), &Out::mutable_merge_voxels, read);
      case Call::kReserve:
        return Submit(Right::kAdmin, call.reserve(), &Out::mutable_reserve);
      case Call::kShrink:
        return Submit(Right::kAdmin, call.shrink(), &Out::mutable_shrink);
      case Call::kSetIndex:
        return Submit(Right::kAdmin, call.set_index(), &Out::mutable_set_index);
      case Call::kGetStats:
        return Submit(Right::kRead, call.get_stats(), &Out::mutable_get_stats);
      case Call::kCreateSession:
        return UnlessRefused(Create(call.create_session()));
      case Call::kGetSession:
        return Into<SessionInfo>(&Out::mutable_get_session)(Describe(call.get_session()));
      case Call::kListSessions:
        return answer_(List());
      case Call::kClearSession:
        return Submit(Right::kAdmin, call.clear_session(), &Out::mutable_clear_session);
      case Call::kAddColumn:
        return Submit(Right::kAdmin, call.add_column(), &Out::mutable_add_column);
      case Call::kDropColumn:
        return Submit(Right::kAdmin, call.drop_column(), &Out::mutable_drop_column);
      case Call::kMoveColumn:
        return Submit(Right::kAdmin, call.move_column(), &Out::mutable_move_column);
      case Call::kFreeze:
        return Submit(Right::kAdmin, call.freeze(), &Out::mutable_freeze);
      case Call::kThaw:
        // A reader that has only just let go must not cost the table a copy.
        context_.freed_buffers.Sweep();
        return Submit(Right::kAdmin, call.thaw(), &Out::mutable_thaw);
      case Call::kDeleteSession:
        return UnlessRefused(Delete(call.delete_session()));
      case Call::kRenameSession:
        return UnlessRefused(Rename(call.rename_session()));
      case Call::kReleaseResults:
        return Into<std::monostate>(&Out::mutable_release_results)(Release(call.release_results()));
      case Call::kGetServerInfo:
        return answer_(DescribeServer());
      case Call::kPromote:
        return UnlessRefused(Promote(call.promote()));
      case Call::kSetStandby:
        return UnlessRefused(SetStandby(call.set_standby()));
      case Call::REQUEST_NOT_SET:
        return answer_(InvalidArgument("the operation has no request that this server knows"));
    }
  }

 private:
  template <typename Result, typename Message>
  Callback<Result> Into(Field<Message> field, std::shared_ptr<Receipt> receipt = nullptr) const {
    return [answer = answer_, field, receipt = std::move(receipt)](absl::StatusOr<Result> result) {
      result.ok() ? answer(ReplyOf(*std::move(result), field, receipt)) : answer(result.status());
    };
  }

  // A call that the runtime has taken is answered from there.
  void UnlessRefused(const absl::Status& status) const {
    if (!status.ok()) answer_(status);
  }

  // `read` is left out for a message without tensors.
  template <typename Message, typename ReplyMessage, typename... Read>
  void Submit(Right right, const Message& message, Field<ReplyMessage> field, Read... read) const {
    auto verb = ReadVerb(message, read...);
    if (!verb.ok()) return answer_(verb.status());
    using Verb = typename decltype(verb)::value_type;
    absl::StatusOr<verbs::Envelope> envelope = ReadEnvelope<Verb>(permit_, right, message, caller_);
    if (!envelope.ok()) return answer_(envelope.status());
    envelope->caller.receipt = NewReceiptFor<ReplyMessage>();
    auto done = Into<typename Verb::Result>(field, envelope->caller.receipt);
    runtime_.Submit(*std::move(envelope), *std::move(verb), std::move(done));
  }

  // For a call whose `list` holds requests to several tables. `add` appends each one's reply.
  template <typename Message, typename Replies, typename ReplyMessage>
  absl::Status SubmitAll(absl::string_view list,
                         const google::protobuf::RepeatedPtrField<Message>& messages,
                         Field<Replies> field, ReplyMessage* (Replies::*add)(),
                         ReadTensor read) const {
    using Verb = typename decltype(ReadVerb(messages[0], read))::value_type;
    using Results = std::vector<typename Verb::Result>;
    if (messages.size() > kMaxFindsInOneCall) {
      return InvalidArgument(list, ": got ", messages.size(), ", expected at most ",
                             kMaxFindsInOneCall);
    }
    std::vector<std::pair<verbs::Envelope, Verb>> requests;
    requests.reserve(messages.size());
    std::vector<std::shared_ptr<Receipt>> receipts;
    for (const Message& each : messages) {
      absl::StatusOr<Verb> verb = ReadVerb(each, read);
      if (!verb.ok()) {
        return WithContext(verb.status(), absl::StrCat(list, "[", requests.size(), "]"));
      }
      HASHERY_ASSIGN_OR_RETURN(verbs::Envelope envelope,
                               ReadEnvelope<Verb>(permit_, RightFor(each), each, caller_));
      envelope.caller.receipt = receipts.emplace_back(std::make_shared<Receipt>());
      requests.emplace_back(std::move(envelope), *std::move(verb));
    }
    runtime_.SubmitAll(list, std::move(requests),
                       [answer = answer_, receipts = std::move(receipts), field,
                        add](absl::StatusOr<Results> all) {
                         if (!all.ok()) return answer(all.status());
                         answer([all = *std::move(all), receipts, field, add](
                                    v1::Outcome& outcome, ReplyTensors& tensors) {
                           Replies& replies = *(outcome.*field)();
                           for (size_t i = 0; i < all.size(); ++i) {
                             WriteWithReceipt(all[i], receipts[i], (replies.*add)(), tensors);
                           }
                         });
                       });
    return absl::OkStatus();
  }

  // It names no session, and so needs no right.
  absl::Status Voxelize(const v1::VoxelizeRequest& message, ReadTensor read) const {
    HASHERY_ASSIGN_OR_RETURN(VoxelizeRequest request, ReadRequest(message, read));
    request.caller = caller_;
    runtime_.Submit(request, Into<VoxelizeResult>(&v1::Outcome::mutable_voxelize));
    return absl::OkStatus();
  }

  absl::Status Create(const v1::CreateSessionRequest& message) const {
    HASHERY_ASSIGN_OR_RETURN(SessionSpec spec, ReadSpec(message));
    CreateRequest request{message.name(), std::move(spec), message.exist_ok(),
                          permit_.Scope(FromProto(message.request_id())), caller_};
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kAdmin, request.name));
    HASHERY_ASSIGN_OR_RETURN(const RequiredOptions required,
                             RequiredOptions::Read(message, request.spec));
    runtime_.Submit(
        request, [required, done = Into<SessionInfo>(&v1::Outcome::mutable_create_session)](
                     const absl::StatusOr<SessionInfo>& session) {
          const absl::Status agrees = session.ok() ? required.Check(*session) : session.status();
          agrees.ok() ? done(session) : done(agrees);
        });
    return absl::OkStatus();
  }

  absl::Status Delete(const v1::DeleteSessionRequest& message) const {
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kAdmin, message.name()));
    Caller caller = caller_;
    HASHERY_ASSIGN_OR_RETURN(caller.expect, FromProto(message.expect()));
    runtime_.Delete(message.name(), Into<std::monostate>(&v1::Outcome::mutable_delete_session),
                    caller);
    return absl::OkStatus();
  }

  absl::Status Rename(const v1::RenameSessionRequest& message) const {
    RenameRequest request{message.name(), message.new_name(), message.replace(), {}, caller_};
    if (message.has_replaced_id()) request.replaced_id = message.replaced_id();
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kAdmin, request.name));
    HASHERY_ASSIGN_OR_RETURN(request.caller.expect, FromProto(message.expect()));
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kAdmin, request.new_name));
    runtime_.Submit(request, Into<SessionInfo>(&v1::Outcome::mutable_rename_session));
    return absl::OkStatus();
  }

  // Request ids belong to their token, so this needs no right.
  absl::StatusOr<std::monostate> Release(const v1::ReleaseResultsRequest& message) const {
    if (message.clients_size() > kMostReleasedClients) {
      return InvalidArgument("clients: got ", message.clients_size(), ", expected at most ",
                             kMostReleasedClients);
    }
    std::vector<uint64_t> clients;
    for (const uint64_t client : message.clients())
      clients.push_back(permit_.Scope({client}).client);
    HASHERY_RETURN_IF_ERROR(runtime_.ReleaseResults(std::move(clients)));
    return std::monostate{};
  }

  absl::StatusOr<SessionInfo> Describe(const v1::GetSessionRequest& message) const {
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kRead, message.name()));
    HASHERY_ASSIGN_OR_RETURN(const Expectation expect, FromProto(message.expect()));
    return runtime_.Describe(message.name(), expect);
  }

  absl::StatusOr<Reply> List() const {
    HASHERY_ASSIGN_OR_RETURN(std::vector<SessionInfo> all, runtime_.List());
    std::erase_if(
        all, [this](const SessionInfo& info) { return !permit_.Allows(Right::kRead, info.name); });
    return [all = std::move(all)](v1::Outcome& outcome, ReplyTensors& /*tensors*/) {
      v1::ListSessionsResponse& reply = *outcome.mutable_list_sessions();
      for (const SessionInfo& info : all) ToProto(info, reply.add_sessions());
    };
  }

  absl::StatusOr<Reply> DescribeServer() const {
    HASHERY_ASSIGN_OR_RETURN(ServerInfo info, runtime_.Info());
    info = context_.Describe(std::move(info));
    // A follower's problem may name any session.
    if (ReplicationInfo& group = info.replication;
        group.is_follower && !group.problem.empty() &&
        !permit_.Check(Right::kRead, kEverySession).ok()) {
      group.problem = "it cannot follow in full; a token that may read every session is told why";
    }
    return [info, same_host = context_.invitations.Invite(permit_.credential())](
               v1::Outcome& outcome, ReplyTensors& /*tensors*/) {
      ToProto(info, outcome.mutable_get_server_info());
      if (same_host) *outcome.mutable_get_server_info()->mutable_same_host() = *same_host;
    };
  }

  absl::Status Promote(const v1::PromoteRequest& message) const {
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kAdmin, kEverySession));
    context_.group->Promote(message.force(), ThenDescribeServer(&v1::Outcome::mutable_promote));
    return absl::OkStatus();
  }

  absl::Status SetStandby(const v1::SetStandbyRequest& message) const {
    HASHERY_RETURN_IF_ERROR(permit_.Check(Right::kAdmin, kEverySession));
    context_.group->SetStandby(message.address(), message.force(),
                               ThenDescribeServer(&v1::Outcome::mutable_set_standby));
    return absl::OkStatus();
  }

  LogWriter::Waiter ThenDescribeServer(Field<v1::ServerInfo> field) const {
    return [&context = context_, done = Into<ServerInfo>(field)](const absl::Status& status) {
      status.ok() ? done(context.Describe(context.runtime.Totals())) : done(status);
    };
  }

  ServerContext& context_;
  Runtime& runtime_;
  const Permit& permit_;
  const Caller& caller_;
  const Answer& answer_;
};

template <typename Message, typename ReplyMessage>
absl::StatusOr<NextPage> TryToScan(ServerContext& context, const Credential& credential,
                                   const Message& message, Field<ReplyMessage> field) {
  using Verb = typename decltype(ReadVerb(message))::value_type;
  using Page = typename Verb::Result;
  struct Open {
    Allowance::Share stream;
    std::unique_ptr<verbs::Pages<Verb>> pages;
    // A scan outlives renames, and its receipts must stay those of the name that it asked for.
    uint64_t first_serial = 0;
  };
  HASHERY_ASSIGN_OR_RETURN(const Permit permit, context.tokens.Authenticate(credential));
  HASHERY_ASSIGN_OR_RETURN(Verb verb, ReadVerb(message));
  HASHERY_ASSIGN_OR_RETURN(const verbs::Envelope envelope,
                           ReadEnvelope<Verb>(permit, Right::kRead, message));
  const auto scan = std::make_shared<Open>();
  HASHERY_ASSIGN_OR_RETURN(scan->stream, context.admission.AdmitStream());
  HASHERY_ASSIGN_OR_RETURN(scan->pages,
                           context.runtime.Scan(envelope, std::move(verb), message.page_rows()));
  return [&tokens = context.tokens, credential, scan, field](const Caller& caller,
                                                             const Answer& answer) {
    if (const absl::Status still =
            tokens.Check(credential, Right::kRead, scan->pages->session_name());
        !still.ok())
      return answer(still);
    Caller with_receipt = caller;
    with_receipt.receipt = std::make_shared<Receipt>();
    const auto pass_on = [answer, field, &serial = scan->first_serial,
                          receipt = with_receipt.receipt](absl::StatusOr<Page> page) {
      if (!page.ok()) return answer(page.status());
      if (serial == 0) serial = receipt->serial;
      receipt->serial = serial;
      answer(page->rows.length() > 0 ? ReplyOf(*std::move(page), field, receipt) : Reply());
    };
    scan->pages->Next(pass_on, with_receipt);
  };
}

NextPage OrItsFailure(absl::StatusOr<NextPage> scan) {
  return scan.ok() ? *std::move(scan) : FailedScan(scan.status());
}

}  // namespace

void Dispatch(ServerContext& context, const Credential& credential, const v1::Operation& operation,
              ReadTensor read, const Caller& caller, const Answer& answer) {
  const absl::StatusOr<Permit> permit = context.tokens.Authenticate(credential);
  permit.ok() ? Dispatcher(context, *permit, caller, answer).Run(operation, read)
              : answer(permit.status());
}

NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanRequest& message) {
  return OrItsFailure(TryToScan(context, credential, message, &v1::Outcome::mutable_read_rows));
}

NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanVoxelsRequest& message) {
  return OrItsFailure(TryToScan(context, credential, message, &v1::Outcome::mutable_find_voxels));
}

void StartMap(ServerContext& context, const Credential& credential, const v1::MapRequest& message,
              const Caller& caller, const Callback<verbs::Map::Result>& done) {
  const absl::StatusOr<Permit> permit = context.tokens.Authenticate(credential);
  if (!permit.ok()) return done(permit.status());
  absl::StatusOr<verbs::Envelope> envelope =
      ReadEnvelope<verbs::Map>(*permit, Right::kWrite, message, caller);
  if (!envelope.ok()) return done(envelope.status());
  // A view of one shard would give false misses.
  envelope->shard = Shard();
  context.runtime.Submit(*std::move(envelope), verbs::Map(), done);
}

void WriteFailure(const absl::Status& status, v1::Outcome& outcome) {
  outcome.Clear();
  outcome.set_code(static_cast<int>(status.code()));
  // Protocol Buffers refuses text that is not UTF-8, which a path need not be.
  std::string message(status.message());
  std::ranges::replace_if(message, [](char c) { return !absl::ascii_isascii(c); }, '?');
  outcome.set_message(std::move(message));
}

}  // namespace hashery
