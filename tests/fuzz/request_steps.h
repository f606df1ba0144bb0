#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "hashery/v1/same_host.pb.h"

// An input of request_fuzz is a list of steps, each one message on its way to a server.

namespace hashery::fuzz {

// The first three can carry any call but StorageService's, whose methods are the others.
enum class Route : uint8_t {
  kUnaryCall,
  kPipeline,
  kSameHost,
  kSnapshot,
  kBackup,
  kRestore,
  kHold
};
inline constexpr int kGeneralRouteCount = 3;
inline constexpr int kRouteCount = 7;

// The owner may do anything, the reader may read anything, and the tenant has only the sessions "t"
// and "n". The server does not know the stranger's token.
enum class Sender : uint8_t { kOwner, kReader, kTenant, kStranger };
inline constexpr std::array<const char*, 4> kTokens = {"owner", "reader", "tenant", "stranger"};

struct Step {
  Route route = Route::kUnaryCall;
  // How long gRPC's first slices are.
  uint8_t slice_bytes = 0;
  // Whether an unknown field makes it long enough to be searched for large tensors.
  bool is_padded = false;
  // Meant to be of the type that NewRequest gives. gRPC gets what is inside a SameHostRequest.
  std::string message;
  Sender sender = Sender::kOwner;
};

// The method of StorageService that the route stands for, or null.
const google::protobuf::MethodDescriptor* StorageMethod(Route route);
// That method's request, or else a SameHostRequest.
std::unique_ptr<google::protobuf::Message> NewRequest(Route route);

std::vector<Step> DecodeSteps(std::span<const uint8_t> input);
std::string EncodeSteps(const std::vector<Step>& steps);

// The message and all within it.
std::vector<google::protobuf::Message*> PartsOf(google::protobuf::Message& message);

template <typename Part>
std::vector<Part*> PartsOfType(google::protobuf::Message& message) {
  std::vector<Part*> found;
  for (google::protobuf::Message* part : PartsOf(message)) {
    if (auto* typed = dynamic_cast<Part*>(part)) found.push_back(typed);
  }
  return found;
}

// Gives the tensor the data that its dtype and shape call for, unless that is a lot. Element i is
// first + i * step.
void FillTensor(v1::Tensor& tensor, double first = 0, double step = 1);

// Requests that make the sessions which every input finds, and then requests of every kind that
// succeed on those.
const std::vector<v1::SameHostRequest>& SetUpRequests();
const std::vector<v1::SameHostRequest>& SampleRequests();
// One that succeeds for each method of StorageService.
const std::vector<Step>& StorageSamples();

}  // namespace hashery::fuzz
