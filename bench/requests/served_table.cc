#include "bench/requests/served_table.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "bench/local_server.h"
#include "bench/steps.h"

namespace hashery::bench {
namespace {

constexpr const char* kServedName = "bench";

FindOptions OptionsFor(Returns returns) {
  return returns == Returns::kValues ? FindOptions() : FindOptions{std::vector<std::string>()};
}

// The last 8 bytes of the reply: a value, or without any, a row.
const uint64_t* LastWord(const FindReply& reply) {
  const SharedTensor& last = reply.columns.empty() ? reply.rows : reply.columns.back().values;
  return reinterpret_cast<const uint64_t*>(last.data.data()) + last.length() - 1;
}

absl::Status CheckWord(const FindReply& reply, uint64_t word, uint64_t key) {
  if (key == (reply.columns.empty() ? Numbering::KeyOf(static_cast<int64_t>(word)) : word))
    return absl::OkStatus();
  return absl::InternalError("a find through the server gave a wrong result");
}

absl::Status CheckFound(const absl::StatusOr<FindReply>& reply, uint64_t last_key) {
  return reply.ok() ? CheckWord(*reply, *LastWord(*reply), last_key) : reply.status();
}

}  // namespace

absl::StatusOr<ServedTable> ServedTable::Start(const Run& run, const std::string& device,
                                               int64_t size) {
  HASHERY_ASSIGN_OR_RETURN(Daemon daemon, Daemon::StartHashery(run, device));
  HASHERY_ASSIGN_OR_RETURN(const Client client, daemon.Connect(Route::kSameHost));
  TableSpec spec = KeyAndValueSpec(Durability::kNone);
  spec.capacity = size;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.CreateTable(kServedName, spec));
  for (int64_t at = 0; at < size; at += kBulkKeys) {
    HASHERY_RETURN_IF_ERROR(InsertNumbered(table, at, std::min(kBulkKeys, size - at)));
  }
  return ServedTable(std::move(daemon), size);
}

NewCaller ServedTable::Finder(Route route, int64_t batch) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, daemon_.Open(route, kServedName));
    return [table, batches = KeyBatches(batch, size_, number)]() mutable {
      const std::span<const uint64_t> keys = batches.Next();
      return CheckFound(table.Find(keys), keys.back());
    };
  };
}

NewCaller ServedTable::StagedFinder(int64_t batch, Returns returns) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, daemon_.Connect(Route::kSameHost));
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(kServedName));
    HASHERY_ASSIGN_OR_RETURN(const StagingTensor keys, client.Allocate({DType::kUint64, {batch}}));
    FillWithKeys(keys.values<uint64_t>(), size_, number);
    return [=] {
      return CheckFound(table.Find(keys, OptionsFor(returns)), keys.values<uint64_t>().back());
    };
  };
}

NewCaller ServedTable::GpuFinder(Device& gpu, int64_t batch, Returns returns) const {
  return [=, this, &gpu](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, daemon_.Open(Route::kSameHost, kServedName));
    std::vector<uint64_t> keys(batch);
    FillWithKeys(keys, size_, number);
    HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> copy,
                             gpu.Allocate(batch * int64_t{sizeof(uint64_t)}));
    gpu.Copy(copy.data(), keys.data(), copy.bytes());
    HASHERY_RETURN_IF_ERROR(gpu.Wait());
    TensorView on_gpu{
        {DType::kUint64, {batch}}, {copy.data(), copy.data() + copy.bytes()}, Memory::kGpu};
    on_gpu.owner = std::make_shared<Buffer<std::byte>>(std::move(copy));
    return [=, &gpu, last_key = keys.back()]() -> absl::Status {
      HASHERY_ASSIGN_OR_RETURN(const FindReply reply, table.Find(on_gpu, OptionsFor(returns)));
      HASHERY_ASSIGN_OR_RETURN(const uint64_t word, gpu.Read(LastWord(reply)));
      return CheckWord(reply, word, last_key);
    };
  };
}

NewCaller ServedTable::PipelinedFinder(int64_t batch, size_t depth) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, daemon_.Connect(Route::kTcp));
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(kServedName));
    struct InFlight {
      KeyBatches batches;
      std::deque<std::pair<FutureOf<FindReply>, uint64_t>> finds;
    };
    const auto sent = std::make_shared<InFlight>(KeyBatches(batch, size_, number));
    return [=, pipeline = client.NewPipeline()] {
      while (sent->finds.size() < depth) {
        const std::span<const uint64_t> keys = sent->batches.Next();
        sent->finds.emplace_back(pipeline.Find(table, keys), keys.back());
      }
      auto [reply, last_key] = std::move(sent->finds.front());
      sent->finds.pop_front();
      return CheckFound(reply.Get(), last_key);
    };
  };
}

NewCaller ServedTable::BulkLoader(Route route) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, daemon_.Connect(route));
    HASHERY_ASSIGN_OR_RETURN(
        const TableHandle table,
        client.CreateTable(absl::StrCat("load", static_cast<int>(route), "-", number),
                           KeyAndValueSpec(Durability::kSync), {.exist_ok = true}));
    return [=, size = size_, loaded = size_]() mutable -> absl::Status {
      if (loaded >= size) {
        HASHERY_RETURN_IF_ERROR(client.Clear(table.name()));
        loaded = 0;
      }
      return InsertNumbered(table, std::exchange(loaded, loaded + kBulkKeys), kBulkKeys);
    };
  };
}

}  // namespace hashery::bench
