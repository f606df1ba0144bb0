#include "engine/core/names.h"
#include "hashery/v1/table.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/services.h"

namespace hashery {
namespace {

using Verb = TableRequest::Verb;

template <typename Message>
absl::StatusOr<TableRequest> ReadNameAndKeys(Verb verb, const Message& message) {
  HASHERY_ASSIGN_OR_RETURN(TensorView keys, WithContext(FromProto(message.keys()), "keys"));
  return TableRequest{verb, message.name(), std::move(keys)};
}

absl::StatusOr<TableRequest> Read(const v1::InsertRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kInsert, message));
  HASHERY_ASSIGN_OR_RETURN(request.on_conflict, FromProto(message.on_conflict()));
  for (const v1::ColumnValues& column : message.columns()) {
    absl::StatusOr<TensorView> values = FromProto(column.values());
    if (!values.ok()) return WithContext(values.status(), ColumnField(column.name()));
    request.columns.push_back({column.name(), *std::move(values)});
  }
  return request;
}

absl::StatusOr<TableRequest> Read(const v1::FindRequest& message) {
  HASHERY_ASSIGN_OR_RETURN(TableRequest request, ReadNameAndKeys(Verb::kFind, message));
  if (message.has_columns()) {
    request.returned_columns.emplace(message.columns().names().begin(),
                                     message.columns().names().end());
  }
  return request;
}

absl::StatusOr<TableRequest> Read(const v1::EraseRequest& message) {
  return ReadNameAndKeys(Verb::kErase, message);
}

void Write(const TableResult& result, v1::InsertResponse* response) {
  ToProto(result.rows, response->mutable_rows());
  ToProto(result.changed, response->mutable_inserted());
}

void Write(const TableResult& result, v1::FindResponse* response) {
  ToProto(result.rows, response->mutable_rows());
  for (const ColumnView& column : result.columns) ToProto(column, response->add_columns());
}

void Write(const TableResult& result, v1::EraseResponse* response) {
  ToProto(result.changed, response->mutable_erased());
}

class TableService final : public v1::TableService::CallbackService {
 public:
  explicit TableService(Runtime& runtime) : runtime_(runtime) {}

  grpc::ServerUnaryReactor* Insert(grpc::CallbackServerContext* context,
                                   const v1::InsertRequest* request,
                                   v1::InsertResponse* response) override {
    return Serve(context, *request, response);
  }
  grpc::ServerUnaryReactor* Find(grpc::CallbackServerContext* context,
                                 const v1::FindRequest* request,
                                 v1::FindResponse* response) override {
    return Serve(context, *request, response);
  }
  grpc::ServerUnaryReactor* Erase(grpc::CallbackServerContext* context,
                                  const v1::EraseRequest* request,
                                  v1::EraseResponse* response) override {
    return Serve(context, *request, response);
  }

 private:
  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* Serve(grpc::CallbackServerContext* context, const Request& message,
                                  Response* response) {
    const Reply reply(context);
    const absl::StatusOr<TableRequest> request = Read(message);
    if (!request.ok()) return reply.Finish(request.status());
    runtime_.Submit(*request, reply.Then<TableResult>([response](const TableResult& result) {
      Write(result, response);
    }));
    return reply.reactor();
  }

  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTableService(Runtime& runtime) {
  return std::make_unique<TableService>(runtime);
}

}  // namespace hashery
