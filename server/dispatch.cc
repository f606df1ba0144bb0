#include "server/dispatch.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "server/expectations.h"
#include "server/messages.h"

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
  WriteReply(result, reply, tensors);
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
  if (!message.has_table()) return InvalidArgument("kind: expected a table or a grid");
  HASHERY_ASSIGN_OR_RETURN(const TableSpec table, FromProto(message.table()));
  return SessionSpec::Of(table);
}

class Dispatcher {
 public:
  Dispatcher(ServerContext& context, const Permit& permit, const Caller& caller,
             const Answer& answer)
      : context_(context),
        runtime_(context.runtime),
        permit_(permit),
        caller_(caller),
        answer_(answer) {}

  void Run(const v1::Operation& call, ReadTensor read) const {
    using Call = v1::Operation;
    using Out = v1::Outcome;
    switch (call.request_case()) {
      case Call::kFind:
        return Submit<TableResult>(Right::kRead, call.find(), &Out::mutable_find, read);
      case Call::kInsert:
        return Submit<TableResult>(Right::kWrite, call.insert(), &Out::mutable_insert, read);
      case Call::kErase:
        return Submit<TableResult>(Right::kWrite, call.erase(), &Out::mutable_erase, read);
      case Call::kFindMany:
        return UnlessRefused(FindMany(call.find_many(), read));
      case Call::kReadRows:
        return Submit<RowBatchView>(Right::kRead, call.read_rows(), &Out::mutable_read_rows, read);
      case Call::kImportRows:
        return Submit<std::monostate>(Right::kWrite, call.import_rows(), &Out::mutable_import_rows,
                                      read);
      case Call::kVoxelize:
        return Submit<VoxelizeResult>(Right::kRead, call.voxelize(), &Out::mutable_voxelize, read);
      case Call::kInsertPoints:
        return Submit<InsertedPoints>(Right::kWrite, call.insert_points(),
                                      &Out::mutable_insert_points, read);
      case Call::kFindVoxels:
        return Submit<VoxelBatchView>(Right::kRead, call.find_voxels(), &Out::mutable_find_voxels,
                                      read);
      case Call::kFindNearest:
        return Submit<VoxelBatchView>(Right::kRead, call.find_nearest(), &Out::mutable_find_nearest,
                                      read);
      case Call::kEraseVoxels:
        return Submit<EraseVoxelsResult>(Right::kWrite, call.erase_voxels(),
                                         &Out::mutable_erase_voxels, read);
      case Call::kReserve:
        return Submit<TableStats>(Right::kAdmin, call.reserve(), &Out::mutable_reserve);
      case Call::kShrink:
        return Submit<TableStats>(Right::kAdmin, call.shrink(), &Out::mutable_shrink);
      case Call::kSetIndex:
        return Submit<TableStats>(Right::kAdmin, call.set_index(), &Out::mutable_set_index);
      case Call::kGetStats:
        return Submit<TableStats>(Right::kRead, call.get_stats(), &Out::mutable_get_stats);
      case Call::kCreateSession:
        return UnlessRefused(Create(call.create_session()));
      case Call::kGetSession:
        return Into<SessionInfo>(&Out::mutable_get_session)(Describe(call.get_session()));
      case Call::kListSessions:
        return answer_(List());
      case Call::kClearSession:
        return Submit<SessionInfo>(Right::kAdmin, call.clear_session(),
                                   &Out::mutable_clear_session);
      case Call::kDeleteSession:
        return UnlessRefused(Delete(call.delete_session()));
      case Call::kRenameSession:
        return UnlessRefused(Rename(call.rename_session()));
      case Call::kReleaseResults:
        return Into<std::monostate>(&Out::mutable_release_results)(Release(call.release_results()));
      case Call::kGetServerInfo:
        return answer_(DescribeServer());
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

  // Makes the request this caller's, if it has the right.
  template <typename Message, typename Request>
  absl::Status Claim(Right right, const Message& message, Request& request) const {
    if constexpr (requires { request.id; }) request.id = permit_.Scope(request.id);
    request.caller = caller_;
    if constexpr (requires { request.name; }) {
      HASHERY_RETURN_IF_ERROR(permit_.Check(right, request.name));
    }
    if constexpr (requires { message.expect(); }) {
      HASHERY_ASSIGN_OR_RETURN(request.caller.expect, FromProto(message.expect()));
    }
    return absl::OkStatus();
  }

  // `read` is left out for a message without tensors.
  template <typename Result, typename Message, typename ReplyMessage, typename... Read>
  void Submit(Right right, const Message& message, Field<ReplyMessage> field, Read... read) const {
    auto request = ReadRequest(message, read...);
    const absl::Status status = request.ok() ? Claim(right, message, *request) : request.status();
    if (!status.ok()) return answer_(status);
    request->caller.receipt = NewReceiptFor<ReplyMessage>();
    runtime_.Submit(*request, Into<Result>(field, request->caller.receipt));
  }

  absl::Status FindMany(const v1::FindManyRequest& message, ReadTensor read) const {
    HASHERY_ASSIGN_OR_RETURN(std::vector<TableRequest> finds, ReadRequest(message, read));
    std::vector<std::shared_ptr<Receipt>> receipts;
    for (int i = 0; i < message.finds_size(); ++i) {
      HASHERY_RETURN_IF_ERROR(Claim(Right::kRead, message.finds(i), finds[i]));
      finds[i].caller.room = {};  // The finds cannot share one reply buffer.
      finds[i].caller.receipt = receipts.emplace_back(std::make_shared<Receipt>());
    }
    runtime_.FindMany(
        finds, [answer = answer_, receipts](absl::StatusOr<std::vector<TableResult>> all) {
          if (!all.ok()) return answer(all.status());
          answer([all = *std::move(all), receipts](v1::Outcome& outcome, ReplyTensors& tensors) {
            v1::FindManyResponse& reply = *outcome.mutable_find_many();
            for (size_t i = 0; i < all.size(); ++i) {
              WriteWithReceipt(all[i], receipts[i], reply.add_finds(), tensors);
            }
          });
        });
    return absl::OkStatus();
  }

  absl::Status Create(const v1::CreateSessionRequest& message) const {
    HASHERY_ASSIGN_OR_RETURN(SessionSpec spec, ReadSpec(message));
    CreateRequest request{message.name(), std::move(spec), message.exist_ok(),
                          FromProto(message.request_id())};
    HASHERY_RETURN_IF_ERROR(Claim(Right::kAdmin, message, request));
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
    RenameRequest request{message.name(), message.new_name(), message.replace()};
    if (message.has_replaced_id()) request.replaced_id = message.replaced_id();
    HASHERY_RETURN_IF_ERROR(Claim(Right::kAdmin, message, request));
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
    return [info, same_host = context_.invitations.Invite(permit_.credential())](
               v1::Outcome& outcome, ReplyTensors& /*tensors*/) {
      ToProto(info, outcome.mutable_get_server_info());
      if (same_host) *outcome.mutable_get_server_info()->mutable_same_host() = *same_host;
    };
  }

  ServerContext& context_;
  Runtime& runtime_;
  const Permit& permit_;
  const Caller& caller_;
  const Answer& answer_;
};

template <typename Page, typename Request, typename Message>
absl::StatusOr<NextPage> TryToScan(ServerContext& context, const Credential& credential,
                                   absl::StatusOr<Request> request, const v1::Expectation& expect,
                                   Field<Message> field) {
  struct Open {
    Allowance::Share stream;
    std::unique_ptr<Pages<Page>> pages;
    // A scan outlives renames, and its receipts must stay those of the name that it asked for.
    uint64_t first_serial = 0;
  };
  HASHERY_ASSIGN_OR_RETURN(const Permit permit, context.tokens.Authenticate(credential));
  HASHERY_RETURN_IF_ERROR(request.status());
  HASHERY_RETURN_IF_ERROR(permit.Check(Right::kRead, request->name));
  HASHERY_ASSIGN_OR_RETURN(request->expect, FromProto(expect));
  const auto scan = std::make_shared<Open>();
  HASHERY_ASSIGN_OR_RETURN(scan->stream, context.admission.AdmitStream());
  HASHERY_ASSIGN_OR_RETURN(scan->pages, context.runtime.Scan(*request));
  return [&tokens = context.tokens, credential, scan, field](const Caller& caller,
                                                             const Answer& answer) {
    if (const absl::Status still =
            tokens.Check(credential, Right::kRead, scan->pages->session_name());
        !still.ok())
      return answer(still);
    Caller with_receipt = caller;
    with_receipt.receipt = std::make_shared<Receipt>();
    const auto pass_on = [answer, field, &serial = scan->first_serial,
                          receipt =
                              with_receipt.receipt](absl::StatusOr<std::optional<Page>> page) {
      if (!page.ok()) return answer(page.status());
      if (serial == 0) serial = receipt->serial;
      receipt->serial = serial;
      std::optional<Page>& rows = *page;
      answer(rows ? ReplyOf(*std::move(rows), field, receipt) : Reply());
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
  return OrItsFailure(TryToScan<RowBatchView, ScanRequest>(context, credential,
                                                           ReadRequest(message), message.expect(),
                                                           &v1::Outcome::mutable_read_rows));
}

NextPage StartScan(ServerContext& context, const Credential& credential,
                   const v1::ScanVoxelsRequest& message) {
  return OrItsFailure(TryToScan<VoxelBatchView>(context, credential, ReadRequest(message),
                                                message.expect(),
                                                &v1::Outcome::mutable_find_voxels));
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
