#include "hashery/v1/session.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/services.h"

namespace hashery {
namespace {

absl::StatusOr<SessionSpec> ReadSpec(const v1::CreateSessionRequest& request) {
  if (request.has_grid()) {
    HASHERY_ASSIGN_OR_RETURN(const GridSpec grid, FromProto(request.grid()));
    return SessionSpec::Of(grid);
  }
  if (!request.has_table()) return InvalidArgument("kind: expected a table or a grid");
  HASHERY_ASSIGN_OR_RETURN(const TableSpec table, FromProto(request.table()));
  return SessionSpec::Of(table);
}

class SessionService final : public v1::SessionService::CallbackService {
 public:
  explicit SessionService(Runtime& runtime) : runtime_(runtime) {}

  grpc::ServerUnaryReactor* CreateSession(grpc::CallbackServerContext* context,
                                          const v1::CreateSessionRequest* request,
                                          v1::Session* response) override {
    const Reply reply(context);
    const absl::StatusOr<SessionSpec> spec = ReadSpec(*request);
    if (!spec.ok()) return reply.Finish(spec.status());
    runtime_.Submit(CreateRequest{request->name(), *spec, request->exist_ok(),
                                  FromProto(request->request_id())},
                    reply.With<SessionInfo>(response));
    return reply.reactor();
  }

  grpc::ServerUnaryReactor* GetSession(grpc::CallbackServerContext* context,
                                       const v1::GetSessionRequest* request,
                                       v1::Session* response) override {
    const Reply reply(context);
    reply.With<SessionInfo>(response)(runtime_.Describe(request->name()));
    return reply.reactor();
  }

  grpc::ServerUnaryReactor* ListSessions(grpc::CallbackServerContext* context,
                                         const v1::ListSessionsRequest* /*request*/,
                                         v1::ListSessionsResponse* response) override {
    const absl::StatusOr<std::vector<SessionInfo>> all = runtime_.List();
    if (!all.ok()) return Reply(context).Finish(all.status());
    for (const SessionInfo& info : *all) ToProto(info, response->add_sessions());
    return Reply(context).Finish(absl::OkStatus());
  }

  grpc::ServerUnaryReactor* ClearSession(grpc::CallbackServerContext* context,
                                         const v1::ClearSessionRequest* request,
                                         v1::Session* response) override {
    const Reply reply(context);
    runtime_.Clear(request->name(), FromProto(request->request_id()),
                   reply.With<SessionInfo>(response));
    return reply.reactor();
  }

  grpc::ServerUnaryReactor* DeleteSession(grpc::CallbackServerContext* context,
                                          const v1::DeleteSessionRequest* request,
                                          v1::DeleteSessionResponse* /*response*/) override {
    const Reply reply(context);
    runtime_.Delete(request->name(), reply.Empty());
    return reply.reactor();
  }

  grpc::ServerUnaryReactor* RenameSession(grpc::CallbackServerContext* context,
                                          const v1::RenameSessionRequest* request,
                                          v1::Session* response) override {
    const Reply reply(context);
    runtime_.Rename(request->name(), request->new_name(), request->replace(),
                    reply.With<SessionInfo>(response));
    return reply.reactor();
  }

  grpc::ServerUnaryReactor* GetServerInfo(grpc::CallbackServerContext* context,
                                          const v1::GetServerInfoRequest* /*request*/,
                                          v1::ServerInfo* response) override {
    const Reply reply(context);
    reply.With<ServerInfo>(response)(runtime_.Info());
    return reply.reactor();
  }

 private:
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewSessionService(Runtime& runtime) {
  return std::make_unique<SessionService>(runtime);
}

}  // namespace hashery
