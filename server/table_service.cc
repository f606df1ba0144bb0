#include <utility>

#include "hashery/v1/table.grpc.pb.h"
#include "proto/convert.h"
#include "server/reply.h"
#include "server/services.h"
#include "server/table_messages.h"

namespace hashery {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;

// Asks for a page only when the last one has been sent. gRPC calls OnDone once the call has ended.
class ScanStream final : public grpc::ServerWriteReactor<v1::RowBatch> {
 public:
  explicit ScanStream(absl::StatusOr<std::unique_ptr<Pages>> pages) {
    if (!pages.ok()) {
      Finish(ToGrpc(pages.status()));
      return;
    }
    pages_ = *std::move(pages);
    SendNextPage();
  }

  void OnWriteDone(bool sent) override { sent ? SendNextPage() : Finish(grpc::Status::CANCELLED); }
  void OnDone() override { delete this; }

 private:
  void SendNextPage() {
    pages_->Next([this](const absl::StatusOr<std::optional<RowBatchView>>& page) {
      if (!page.ok() || !page->has_value()) return Finish(ToGrpc(page.status()));
      message_.Clear();
      ToProto(**page, &message_);
      StartWrite(&message_);
    });
  }

  std::unique_ptr<Pages> pages_;
  v1::RowBatch message_;
};

class TableService final : public v1::TableService::CallbackService {
 public:
  explicit TableService(Runtime& runtime) : runtime_(runtime) {}

  Reactor* Insert(Context* context, const v1::InsertRequest* request,
                  v1::InsertResponse* response) override {
    return Serve<TableResult>(context, *request, response);
  }
  Reactor* Find(Context* context, const v1::FindRequest* request,
                v1::FindResponse* response) override {
    return Serve<TableResult>(context, *request, response);
  }
  Reactor* Erase(Context* context, const v1::EraseRequest* request,
                 v1::EraseResponse* response) override {
    return Serve<TableResult>(context, *request, response);
  }
  Reactor* ReadRows(Context* context, const v1::ReadRowsRequest* request,
                    v1::RowBatch* response) override {
    return Serve<RowBatchView>(context, *request, response);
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
    return new ScanStream(runtime_.Scan(ReadRequest(*request)));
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
    const Reply reply(context);
    runtime_.Reserve(request->name(), request->capacity(), reply.With<TableStats>(response));
    return reply.reactor();
  }

  Reactor* Shrink(Context* context, const v1::ShrinkRequest* request,
                  v1::TableStats* response) override {
    const Reply reply(context);
    runtime_.Shrink(request->name(), reply.With<TableStats>(response));
    return reply.reactor();
  }

  Reactor* SetIndex(Context* context, const v1::SetIndexRequest* request,
                    v1::TableStats* response) override {
    const Reply reply(context);
    const absl::StatusOr<IndexKind> index = FromProto(request->index());
    if (!index.ok()) return reply.Finish(index.status());
    runtime_.SetIndex(request->name(), *index, reply.With<TableStats>(response));
    return reply.reactor();
  }

  Reactor* GetStats(Context* context, const v1::GetStatsRequest* request,
                    v1::TableStats* response) override {
    const Reply reply(context);
    runtime_.GetStats(request->name(), reply.With<TableStats>(response));
    return reply.reactor();
  }

 private:
  template <typename Result, typename Message, typename Response>
  Reactor* Serve(Context* context, const Message& message, Response* response) {
    const Reply reply(context);
    const auto request = ReadRequest(message);
    if (!request.ok()) return reply.Finish(request.status());
    runtime_.Submit(*request, reply.With<Result>(response));
    return reply.reactor();
  }

  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTableService(Runtime& runtime) {
  return std::make_unique<TableService>(runtime);
}

}  // namespace hashery
