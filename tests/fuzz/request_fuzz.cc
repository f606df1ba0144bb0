// Sends the input's messages, under several tokens, to a small server that holds sessions of every
// kind.
#include <chrono>
#include <map>
#include <optional>
#include <thread>

#include "engine/device/cpu/cpu_device.h"
#include "grpc/grpc.h"
#include "proto/convert.h"
#include "proto/operations.h"
#include "tests/engine/support/fake_file_system.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/fuzz/request_routes.h"

namespace hashery::fuzz {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;

constexpr absl::string_view kTokensFile =
    "owner admin *\nreader read *\ntenant admin t\ntenant admin n memory=1MiB\n";

// Each session's definition and rows, by name.
using Contents = std::map<std::string, std::string>;

bool MayChange(Sender sender, const std::string& name) {
  return sender == Sender::kOwner || (sender == Sender::kTenant && (name == "t" || name == "n"));
}

// Whether every session that the step names is one that its sender may read.
bool MayRead(const Step& step) {
  if (step.sender != Sender::kTenant) return step.sender != Sender::kStranger;
  const std::unique_ptr<google::protobuf::Message> request = NewRequest(step.route);
  // The server may find another call in a message with an odd encoding.
  if (!request->ParseFromString(step.message) || request->SerializeAsString() != step.message) {
    return true;
  }
  return std::ranges::all_of(PartsOf(*request), [&](const google::protobuf::Message* part) {
    const auto* name = part->GetDescriptor()->FindFieldByName("name");
    return name == nullptr || !absl::EndsWith(part->GetDescriptor()->name(), "Request") ||
           MayChange(step.sender, part->GetReflection()->GetString(*part, name));
  });
}

bool OnlyReads(const Step& step) {
  if (StorageMethod(step.route) != nullptr) {
    return step.route == Route::kBackup || step.route == Route::kHold;
  }
  v1::SameHostRequest request;
  if (!request.ParseFromString(step.message)) return false;
  const v1::Operation& call = request.operation();
  // A route takes the first call of a message that holds two, and parsing takes the last.
  return request.SerializeAsString() == step.message &&
         (request.has_scan() || request.has_scan_voxels() || call.has_find() ||
          call.has_find_many() || call.has_read_rows() || call.has_voxelize() ||
          call.has_find_voxels() || call.has_find_nearest() || call.has_register_points() ||
          call.has_find_cells() || call.has_cast_rays() || call.has_scan_cells() ||
          call.has_read_costmap() ||
          ((call.has_pool() || call.has_pool_many()) && EffectIn(call) == v1::CallTraits::READ));
}

// Each lookup of a PoolMany inserts for itself, also if a later one fails.
bool MayApplyInPart(const Step& step) {
  v1::SameHostRequest request;
  return request.ParseFromString(step.message) && request.operation().has_pool_many() &&
         EffectIn(request.operation()) == v1::CallTraits::WRITE;
}

class SmallServer {
 public:
  explicit SmallServer(std::unique_ptr<FakeFileSystem> disk) : disk_(std::move(disk)) {
    RequireOk(runtime_.Recover());
    static const std::string tokens = ScratchFile(
        "tokens", reinterpret_cast<const uint8_t*>(kTokensFile.data()), kTokensFile.size());
    RequireOk(context_.tokens.Follow(tokens));
    context_.invitations.Open({});
  }
  // Replies are delivered by the context's threads, which must outlast the runtime's.
  ~SmallServer() { RequireOk(runtime_.Stop()); }

  static std::unique_ptr<FakeFileSystem> MakeDisk() {
    SmallServer server(std::make_unique<FakeFileSystem>());
    for (const v1::SameHostRequest& request : SetUpRequests()) {
      RequireOk(server.Call(request).status());
    }
    const Step& back_up = *std::ranges::find(StorageSamples(), Route::kBackup, &Step::route);
    SoundBackup() = CallStorage(server.context_, back_up, "").value();
    RequireOk(server.runtime_.Stop());
    return server.disk_->AfterKill();
  }

  // Gives the last step's status.
  absl::Status Run(const std::vector<Step>& steps) {
    std::optional<SameHostCaller> socket;
    absl::Status status;
    for (const Step& step : steps) {
      if (!contents_) contents_ = ReadContents();
      if (StorageMethod(step.route) != nullptr) {
        status = CallStorage(context_, step, SoundBackup()).status();
      } else if (step.route == Route::kSameHost && step.sender != Sender::kStranger) {
        if (!socket || !socket->is_open_for(step.sender)) socket.emplace(context_, step.sender);
        status = socket->Call(step);
      } else {
        status = CallByGrpc(context_, step).status();
      }
      Judge(step, status);
    }
    socket.reset();
    RequireNothingHeld();
    return status;
  }

  bool was_written() const { return was_written_; }

 private:
  static Device& SharedDevice() {
    static CpuDevice device({.threads = 1, .memory_limit = 32 * kMebibyte});
    return device;
  }

  static std::string& SoundBackup() {
    static std::string backup;
    return backup;
  }

  // The thread that delivered a reply lets go of it a moment later.
  void RequireNothingHeld() {
    for (int waits = 0; context_.admission.queued_bytes() > 0; ++waits) {
      Require(waits < 5000, "an answered call gives its bytes back");
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    Require(context_.Describe({}).usage.streams == 0, "an ended scan gives its stream back");
  }

  void Judge(const Step& step, const absl::Status& status) {
    // A receipt that the session never gave stands for writes that it has lost.
    const bool has_bad_receipt = absl::EndsWith(status.message(), "this call was not applied");
    const bool may_be_lost = has_bad_receipt || step.route == Route::kRestore;
    if (absl::IsInternal(status) || absl::IsUnknown(status) ||
        (absl::IsDataLoss(status) && !may_be_lost) || absl::IsUnavailable(status)) {
      RequireOk(status);
    }
    Require(status.ok() || !status.message().empty(), "a refusal says why");
    Require(!status.ok() || MayRead(step), "a token reaches only its own sessions");
    if (!status.ok() && !MayApplyInPart(step)) {
      Require(ReadContents() == contents_, "a read or a refused request changes nothing");
    } else if (!OnlyReads(step)) {
      was_written_ = true;
      if (step.sender != Sender::kOwner) {
        const auto of_others = [&](Contents all) {
          std::erase_if(all, [&](const auto& each) { return MayChange(step.sender, each.first); });
          return all;
        };
        Require(contents_ && of_others(ReadContents()) == of_others(*contents_),
                "a token changes only its own sessions");
      }
      contents_.reset();
    }
  }

  absl::StatusOr<std::string> Call(const v1::SameHostRequest& request) {
    return CallByGrpc(context_, {.slice_bytes = 255, .message = request.SerializeAsString()});
  }

  Contents ReadContents() {
    Contents contents;
    const std::vector<SessionInfo> all = runtime_.List().value();
    for (const SessionInfo& listed : all) {
      // A scan goes as far as the description says, which this brings up to date.
      v1::SameHostRequest measure;
      measure.mutable_operation()->mutable_get_stats()->set_name(listed.name);
      RequireOk(Call(measure).status());
      const SessionInfo info = runtime_.Describe(listed.name).value();
      v1::Session session;
      ToProto(info, &session);
      absl::StrAppend(&contents[info.name], info.frozen, session.table().SerializeAsString(),
                      session.grid().SerializeAsString(), session.occupancy().SerializeAsString());
      // These change with no request.
      if (info.table.ttl_seconds > 0) continue;
      v1::SameHostRequest scan;
      session.has_grid() ? scan.mutable_scan_voxels()->set_name(info.name)
                         : scan.mutable_scan()->set_name(info.name);
      if (session.has_occupancy())
        scan.mutable_operation()->mutable_scan_cells()->set_name(info.name);
      // By name, so that optimizer state is among them.
      for (const ColumnSpec& column : info.table.columns) {
        scan.mutable_scan()->mutable_columns()->add_names(column.name);
      }
      if (session.table().has_shard()) {
        *scan.mutable_scan()->mutable_shard() = session.table().shard();
      }
      const absl::StatusOr<std::string> rows = Call(scan);
      RequireOk(rows.status());
      absl::StrAppend(&contents[info.name], info.size, ",", info.end_row, ",", info.evicted, *rows);
    }
    return contents;
  }

  const std::unique_ptr<FakeFileSystem> disk_;
  const std::unique_ptr<DataDirectory> directory_ = DataDirectory::Open("/data", *disk_).value();
  Runtime runtime_{SharedDevice(),
                   *directory_,
                   {.max_message_bytes = 4 * kMebibyte,
                    .max_sessions = 8,
                    .session_memory_limit_bytes = 6 * kMebibyte}};
  ServerContext context_{runtime_, {.max_buffer_bytes = kMebibyte}};
  // Since the last write.
  std::optional<Contents> contents_;
  bool was_written_ = false;
};

// Starting a server takes longer than most inputs, so one goes on until it has been written to.
absl::Status RunSteps(const std::vector<Step>& steps) {
  static const std::unique_ptr<FakeFileSystem> disk = (grpc_init(), SmallServer::MakeDisk());
  static std::optional<SmallServer> server;
  if (!server) server.emplace(disk->AfterKill());
  absl::Status status = server->Run(steps);
  if (server->was_written()) server.reset();
  return status;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (v1::SameHostRequest request : SampleRequests()) {
    const bool needs_socket = request.has_allocate() || request.free() != 0 || request.has_map() ||
                              !PartsOfType<v1::Tensor::Staged>(request).empty();
    for (const Route route : {Route::kUnaryCall, Route::kPipeline, Route::kSameHost}) {
      if (needs_socket && route != Route::kSameHost) continue;
      const Step step{route, 3, route == Route::kPipeline, request.SerializeAsString()};
      RequireOk(WithContext(RunSteps({step}), request.ShortDebugString()));
      seeds.push_back(EncodeSteps({step}));
    }
  }
  for (const Step& step : StorageSamples()) {
    RequireOk(RunSteps({step}));
    seeds.push_back(EncodeSteps({step}));
  }
  return seeds;
}

}  // namespace hashery::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  hashery::fuzz::RunSteps(hashery::fuzz::DecodeSteps({data, size})).IgnoreError();
  return 0;
}
