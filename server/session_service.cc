#include "hashery/v1/session.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/services.h"

namespace hashery {
namespace {

class SessionService final : public v1::SessionService::CallbackService {
 public:
  explicit SessionService(Runtime& runtime) : runtime_(runtime) {}

  grpc::ServerUnaryReactor* CreateSession(grpc::CallbackServerContext* context,
                                          const v1::CreateSessionRequest* request,
                                          v1::Session* response) override {
    const Reply reply(context);
    if (!request->has_table()) return reply.Finish(InvalidArgument("kind: expected a table"));
    const absl::StatusOr<TableSpec> spec = FromProto(request->table());
    if (!spec.ok()) return reply.Finish(spec.status());
    runtime_.CreateTable(request->name(), *spec, request->exist_ok(),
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
    for (const SessionInfo& info : runtime_.List()) ToProto(info, response->add_sessions());
    return Reply(context).Finish(absl::OkStatus());
  }

  grpc::ServerUnaryReactor* ClearSession(grpc::CallbackServerContext* context,
                                         const v1::ClearSessionRequest* request,
                                         v1::Session* response) override {
    const Reply reply(context);
    runtime_.Clear(request->name(), reply.With<SessionInfo>(response));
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
    ToProto(runtime_.Info(), response);
    return Reply(context).Finish(absl::OkStatus());
  }

 private:
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewSessionService(Runtime& runtime) {
  return std::make_unique<SessionService>(runtime);
}

}  // namespace hashery
