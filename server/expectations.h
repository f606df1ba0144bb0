#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "engine/batching/receipt.h"
#include "engine/core/internal/session_spec.h"
#include "hashery/v1/session.pb.h"

// What a request insists on, about the session that it reaches.

namespace hashery {

absl::StatusOr<Expectation> FromProto(const v1::Expectation& message);

// The `required_options` of a request to create a session.
class RequiredOptions {
 public:
  // Fails for a name that is no field of the definition.
  static absl::StatusOr<RequiredOptions> Read(const v1::CreateSessionRequest& message,
                                              const SessionSpec& spec);

  // Gives ALREADY_EXISTS, with both values, if the session differs in one of them.
  absl::Status Check(const SessionInfo& session) const;

 private:
  v1::Session wanted_;
  std::vector<const google::protobuf::FieldDescriptor*> fields_;
};

}  // namespace hashery
