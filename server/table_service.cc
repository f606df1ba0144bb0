#include <utility>

#include "hashery/v1/table.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/scan_stream.h"
#include "server/services.h"
#include "server/table_messages.h"

namespace hashery {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

class TableService final : public v1::TableService::CallbackService {
 public:
  explicit TableService(Runtime& runtime) : runtime_(runtime) {}

  Reactor* Insert(Context* context, const v1::InsertRequest* request,
                  v1::InsertResponse* response) override {
    return Reply(context).Submit<TableResult>(runtime_, ReadRequest(*request), response);
  }
  Reactor* Find(Context* context, const v1::FindRequest* request,
                v1::FindResponse* response) override {
    return Reply(context).Submit<TableResult>(runtime_, ReadRequest(*request), response);
  }
  Reactor* Erase(Context* context, const v1::EraseRequest* request,
                 v1::EraseResponse* response) override {
    return Reply(context).Submit<TableResult>(runtime_, ReadRequest(*request), response);
  }
  Reactor* ReadRows(Context* context, const v1::ReadRowsRequest* request,
                    v1::RowBatch* response) override {
    return Reply(context).Submit<RowBatchView>(runtime_, ReadRequest(*request), response);
  }

  Reactor* FindMany(Context* context, const v1::FindManyRequest* request,
                    v1::FindManyResponse* response) override {
    const Reply reply(context);
    const absl::StatusOr<std::vector<TableRequest>> finds = ReadRequest(*request);
    if (!finds.ok()) return reply.Finish(finds.status());
    for (size_t i = 0; i < finds->size(); ++i) response->add_finds();
    const auto write = [response](size_t i, const TableResult& result) {
      ToProto(result, response->mutable_finds(static_cast<int>(i)));
    };
    runtime_.FindMany(*finds, write, reply.Empty());
    return reply.reactor();
  }

  grpc::ServerWriteReactor<v1::RowBatch>* Scan(Context* /*context*/,
                                               const v1::ScanRequest* request) override {
    return new ScanStream<RowBatchView, v1::RowBatch>(runtime_.Scan(ReadRequest(*request)));
  }

  Reactor* ImportRows(Context* context, const v1::ImportRowsRequest* message,
                      v1::ImportRowsResponse* /*response*/) override {
    const Reply reply(context);
    const absl::StatusOr<ImportRowsRequest> request = ReadRequest(*message);
    if (!request.ok()) return reply.Finish(request.status());
    runtime_.Submit(*request, reply.Empty());
    return reply.reactor();
  }

  Reactor* Reserve(Context* context, const v1::ReserveRequest* request,
                   v1::TableStats* response) override {
    return Reply(context).Submit<TableStats>(runtime_, ReadRequest(*request), response);
  }

  Reactor* Shrink(Context* context, const v1::ShrinkRequest* request,
                  v1::TableStats* response) override {
    return Reply(context).Submit<TableStats>(runtime_, ReadRequest(*request), response);
  }

  Reactor* SetIndex(Context* context, const v1::SetIndexRequest* request,
                    v1::TableStats* response) override {
    return Reply(context).Submit<TableStats>(runtime_, ReadRequest(*request), response);
  }

  Reactor* GetStats(Context* context, const v1::GetStatsRequest* request,
                    v1::TableStats* response) override {
    return Reply(context).Submit<TableStats>(runtime_, ReadRequest(*request), response);
  }

 private:
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTableService(Runtime& runtime) {
  return std::make_unique<TableService>(runtime);
}

}  // namespace hashery
