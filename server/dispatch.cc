#include "server/dispatch.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "server/messages.h"

namespace hashery {
namespace {

template <typename Message>
using Field = Message* (v1::Outcome::*)();

template <typename Result, typename Message>
Reply ReplyOf(Result result, Field<Message> field) {
  return [result = std::move(result), field](v1::Outcome& outcome, ReplyTensors& tensors) {
    WriteReply(result, (outcome.*field)(), tensors);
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
  Dispatcher(ServerContext& context, const Caller& caller, const Answer& answer)
      : context_(context), runtime_(context.runtime), caller_(caller), answer_(answer) {}

  void Run(const v1::Operation& call, ReadTensor read) const {
    using Call = v1::Operation;
    using Out = v1::Outcome;
    switch (call.request_case()) {
      case Call::kFind:
        return Submit<TableResult>(ReadRequest(call.find(), read), &Out::mutable_find);
      case Call::kInsert:
        return Submit<TableResult>(ReadRequest(call.insert(), read), &Out::mutable_insert);
      case Call::kErase:
        return Submit<TableResult>(ReadRequest(call.erase(), read), &Out::mutable_erase);
      case Call::kFindMany:
        return FindMany(ReadRequest(call.find_many(), read));
      case Call::kReadRows:
        return Submit<RowBatchView>(ReadRequest(call.read_rows(), read), &Out::mutable_read_rows);
      case Call::kImportRows:
        return Submit<std::monostate>(ReadRequest(call.import_rows(), read),
                                      &Out::mutable_import_rows);
      case Call::kVoxelize:
        return Submit<VoxelizeResult>(ReadRequest(call.voxelize(), read), &Out::mutable_voxelize);
      case Call::kInsertPoints:
        return Submit<InsertedPoints>(ReadRequest(call.insert_points(), read),
                                      &Out::mutable_insert_points);
      case Call::kFindVoxels:
        return Submit<VoxelBatchView>(ReadRequest(call.find_voxels(), read),
                                      &Out::mutable_find_voxels);
      case Call::kFindNearest:
        return Submit<VoxelBatchView>(ReadRequest(call.find_nearest(), read),
                                      &Out::mutable_find_nearest);
      case Call::kEraseVoxels:
        return Submit<EraseVoxelsResult>(ReadRequest(call.erase_voxels(), read),
                                         &Out::mutable_erase_voxels);
      case Call::kReserve:
        return Submit<TableStats>(ReadRequest(call.reserve()), &Out::mutable_reserve);
      case Call::kShrink:
        return Submit<TableStats>(ReadRequest(call.shrink()), &Out::mutable_shrink);
      case Call::kSetIndex:
        return Submit<TableStats>(ReadRequest(call.set_index()), &Out::mutable_set_index);
      case Call::kGetStats:
        return Submit<TableStats>(ReadRequest(call.get_stats()), &Out::mutable_get_stats);
      case Call::kCreateSession:
        return Create(call.create_session());
      case Call::kGetSession:
        return Into<SessionInfo>(&Out::mutable_get_session)(
            runtime_.Describe(call.get_session().name()));
      case Call::kListSessions:
        return answer_(List());
      case Call::kClearSession:
        return runtime_.Submit(ClearRequest{call.clear_session().name(),
                                            FromProto(call.clear_session().request_id()), caller_},
                               Into<SessionInfo>(&Out::mutable_clear_session));
      case Call::kDeleteSession:
        return runtime_.Delete(call.delete_session().name(),
                               Into<std::monostate>(&Out::mutable_delete_session));
      case Call::kRenameSession:
        return runtime_.Rename(call.rename_session().name(), call.rename_session().new_name(),
                               call.rename_session().replace(),
                               Into<SessionInfo>(&Out::mutable_rename_session));
      case Call::kGetServerInfo:
        return answer_(DescribeServer());
      case Call::REQUEST_NOT_SET:
        return answer_(InvalidArgument("the operation has no request that this server knows"));
    }
  }

 private:
  template <typename Result, typename Message>
  Callback<Result> Into(Field<Message> field) const {
    return [answer = answer_, field](absl::StatusOr<Result> result) {
      result.ok() ? answer(ReplyOf(*std::move(result), field)) : answer(result.status());
    };
  }

  template <typename Result, typename Request, typename Message>
  void Submit(absl::StatusOr<Request> request, Field<Message> field) const {
    if (!request.ok()) return answer_(request.status());
    request->caller = caller_;
    runtime_.Submit(*request, Into<Result>(field));
  }

  void FindMany(absl::StatusOr<std::vector<TableRequest>> finds) const {
    if (!finds.ok()) return answer_(finds.status());
    for (TableRequest& find : *finds) find.caller = caller_;
    runtime_.FindMany(*finds, [answer = answer_](absl::StatusOr<std::vector<TableResult>> all) {
      if (!all.ok()) return answer(all.status());
      answer([all = *std::move(all)](v1::Outcome& outcome, ReplyTensors& tensors) {
        v1::FindManyResponse& reply = *outcome.mutable_find_many();
        for (const TableResult& result : all) WriteReply(result, reply.add_finds(), tensors);
      });
    });
  }

  void Create(const v1::CreateSessionRequest& message) const {
    const absl::StatusOr<SessionSpec> spec = ReadSpec(message);
    if (!spec.ok()) return answer_(spec.status());
    runtime_.Submit(
        CreateRequest{message.name(), *spec, message.exist_ok(), FromProto(message.request_id())},
        Into<SessionInfo>(&v1::Outcome::mutable_create_session));
  }

  absl::StatusOr<Reply> List() const {
    HASHERY_ASSIGN_OR_RETURN(std::vector<SessionInfo> all, runtime_.List());
    return [all = std::move(all)](v1::Outcome& outcome, ReplyTensors& /*tensors*/) {
      v1::ListSessionsResponse& reply = *outcome.mutable_list_sessions();
      for (const SessionInfo& info : all) ToProto(info, reply.add_sessions());
    };
  }

  absl::StatusOr<Reply> DescribeServer() const {
    HASHERY_ASSIGN_OR_RETURN(ServerInfo info, runtime_.Info());
    info.usage = context_.admission.usage();
    return
        [info, &same_host = context_.same_host](v1::Outcome& outcome, ReplyTensors& /*tensors*/) {
          ToProto(info, outcome.mutable_get_server_info());
          if (same_host) *outcome.mutable_get_server_info()->mutable_same_host() = *same_host;
        };
  }

  ServerContext& context_;
  Runtime& runtime_;
  const Caller& caller_;
  const Answer& answer_;
};

template <typename Page, typename Request, typename Message>
absl::StatusOr<NextPage> ScanInto(ServerContext& context, const Request& request,
                                  Field<Message> field) {
  struct Open {
    Allowance::Share stream;
    std::unique_ptr<Pages<Page>> pages;
  };
  const auto scan = std::make_shared<Open>();
  HASHERY_ASSIGN_OR_RETURN(scan->stream, context.admission.AdmitStream());
  HASHERY_ASSIGN_OR_RETURN(scan->pages, context.runtime.Scan(request));
  return [scan, field](const Caller& caller, const Answer& answer) {
    const auto pass_on = [answer, field](absl::StatusOr<std::optional<Page>> page) {
      if (!page.ok()) return answer(page.status());
      std::optional<Page>& rows = *page;
      answer(rows ? ReplyOf(*std::move(rows), field) : Reply());
    };
    scan->pages->Next(pass_on, caller);
  };
}

}  // namespace

void Dispatch(ServerContext& context, const v1::Operation& operation, ReadTensor read,
              const Caller& caller, const Answer& answer) {
  Dispatcher(context, caller, answer).Run(operation, read);
}

absl::StatusOr<NextPage> StartScan(ServerContext& context, const v1::ScanRequest& message) {
  return ScanInto<RowBatchView>(context, ReadRequest(message), &v1::Outcome::mutable_read_rows);
}

absl::StatusOr<NextPage> StartScan(ServerContext& context, const v1::ScanVoxelsRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(const ScanVoxelsRequest request, ReadRequest(message));
  return ScanInto<VoxelBatchView>(context, request, &v1::Outcome::mutable_find_voxels);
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
