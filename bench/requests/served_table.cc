#include "bench/requests/served_table.h"

#include <algorithm>
#include <deque>
#include <future>
#include <utility>

#include "absl/strings/str_join.h"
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

// `copy` holds all of the batches. This is the part of it that holds `batch`.
TensorView PartOfCopy(TensorView copy, const KeyBatches& batches, std::span<const uint64_t> batch) {
  copy.type.shape = {std::ssize(batch)};
  copy.data = copy.data.subspan((batch.data() - batches.all().data()) * sizeof(uint64_t),
                                batch.size_bytes());
  return copy;
}

}  // namespace

absl::StatusOr<ServedTable> ServedTable::Start(const Run& run, const std::string& device,
                                               int64_t size, int shards) {
  ServedTable served;
  served.name_ = device == "cpu" ? "cpu" : "gpu";
  served.size_ = size;
  for (int shard = 0; shard < shards; ++shard) {
    HASHERY_ASSIGN_OR_RETURN(served.daemons_.emplace_back(), Daemon::StartHashery(run, device));
  }
  HASHERY_ASSIGN_OR_RETURN(const Client client, served.Connect(Route::kSameHost));
  TableSpec spec = KeyAndValueSpec(Durability::kNone);
  spec.capacity = size;
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.CreateTable(kServedName, spec));
  for (int64_t at = 0; at < size; at += kBulkKeys) {
    HASHERY_RETURN_IF_ERROR(InsertNumbered(table, at, std::min(kBulkKeys, size - at)));
  }
  return served;
}

absl::StatusOr<Client> ServedTable::Connect(Route route, int channels) const {
  const auto add = [route](std::string* list, const Daemon& each) { *list += each.address(route); };
  return ConnectBy(route, absl::StrJoin(daemons_, ",", add), channels);
}

absl::StatusOr<TableHandle> ServedTable::Open(Route route, int channels) const {
  HASHERY_ASSIGN_OR_RETURN(const Client client, Connect(route, channels));
  return client.OpenTable(kServedName);
}

NewCaller ServedTable::Finder(Route route, int64_t batch, int channels) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, Open(route, channels));
    return [table, batches = KeyBatches(batch, size_, number)]() mutable {
      const std::span<const uint64_t> keys = batches.Next();
      return CheckFound(table.Find(keys), keys.back());
    };
  };
}

NewCaller ServedTable::StagedFinder(int64_t batch, Returns returns) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect(Route::kSameHost));
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(kServedName));
    KeyBatches batches(batch, size_, number);
    HASHERY_ASSIGN_OR_RETURN(const StagingTensor staged,
                             client.Allocate({DType::kUint64, {std::ssize(batches.all())}}));
    std::ranges::copy(batches.all(), staged.values<uint64_t>().begin());
    return [=, batches = std::move(batches)]() mutable {
      const std::span<const uint64_t> keys = batches.Next();
      return CheckFound(table.Find(PartOfCopy(staged.view(), batches, keys), OptionsFor(returns)),
                        keys.back());
    };
  };
}

NewCaller ServedTable::GpuFinder(Device& gpu, int64_t batch, Returns returns) const {
  return [=, this, &gpu](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, Open(Route::kSameHost));
    KeyBatches batches(batch, size_, number);
    const int64_t count = std::ssize(batches.all());
    HASHERY_ASSIGN_OR_RETURN(Buffer<std::byte> copy,
                             gpu.Allocate(count * int64_t{sizeof(uint64_t)}));
    gpu.Copy(copy.data(), batches.all().data(), copy.bytes());
    HASHERY_RETURN_IF_ERROR(gpu.Wait());
    TensorView on_gpu{
        {DType::kUint64, {count}}, {copy.data(), copy.data() + copy.bytes()}, Memory::kGpu};
    on_gpu.owner = std::make_shared<Buffer<std::byte>>(std::move(copy));
    return [=, &gpu, batches = std::move(batches)]() mutable -> absl::Status {
      const std::span<const uint64_t> keys = batches.Next();
      HASHERY_ASSIGN_OR_RETURN(const FindReply reply,
                               table.Find(PartOfCopy(on_gpu, batches, keys), OptionsFor(returns)));
      HASHERY_ASSIGN_OR_RETURN(const uint64_t word, gpu.Read(LastWord(reply)));
      return CheckWord(reply, word, keys.back());
    };
  };
}

NewCaller ServedTable::PipelinedFinder(int64_t batch, size_t depth) const {
  return [=, this](int number) -> absl::StatusOr<Action> {
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect(Route::kTcp));
    HASHERY_ASSIGN_OR_RETURN(const TableHandle table, client.OpenTable(kServedName));
    struct InFlight {
      KeyBatches batches;
      std::deque<std::pair<FutureOf<FindReply>, uint64_t>> finds;
    };
    const auto sent = std::make_shared<InFlight>(InFlight{KeyBatches(batch, size_, number)});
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
    HASHERY_ASSIGN_OR_RETURN(const Client client, Connect(route));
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

absl::StatusOr<Contenders> Contenders::Start(Run& run) {
  // Valkey is no faster with more, and takes a minute to load 100 million.
  constexpr int64_t kMostValkeyKeys = 10'000'000;
  std::vector<std::string> devices = {run.device.name()};
  if (!run.alone && !run.device.is_cpu()) devices.emplace_back("cpu");
  absl::StatusOr<Valkey> valkey =
      run.alone ? absl::CancelledError("--alone was given") : Valkey::Start(run);
  std::future<absl::Status> loading = std::async(std::launch::async, [&] {
    return valkey.ok() ? valkey->Load(std::min(run.served_keys, kMostValkeyKeys)) : valkey.status();
  });
  Contenders all;
  for (const std::string& device : devices) {
    HASHERY_ASSIGN_OR_RETURN(all.tables.emplace_back(),
                             ServedTable::Start(run, device, run.served_keys));
  }
  if (const absl::Status loaded = loading.get(); loaded.ok()) {
    all.valkey = *std::move(valkey);
  } else {
    run.LeaveOut("Valkey", loaded);
  }
  return all;
}

}  // namespace hashery::bench
