// The commands that change which server is the primary, and which the standby.

#include "client/cli/commands/commands.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

absl::Status RunPromote(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo info, client.Promote(invocation.force));
  const ReplicationInfo& group = info.replication;
  return Print(
      invocation,
      {{"server", client.address()}, {"term", group.term}, {"standby", OrNull(group.standby)}},
      absl::StrCat(client.address(), " is the primary of term ", group.term,
                   group.standby.empty() ? "; replicated writes wait for a follower"
                                         : ", and its standby is ",
                   group.standby));
}

absl::Status RunStandby(const Invocation& invocation, const Client& client) {
  HASHERY_ASSIGN_OR_RETURN(const ServerInfo info,
                           client.SetStandby(invocation.follower, invocation.force));
  const std::string& standby = info.replication.standby;
  return Print(invocation, {{"server", client.address()}, {"standby", standby}},
               absl::StrCat("the standby of ", client.address(), " is ", standby));
}

}  // namespace

CommandSpec PromoteCommand(Invocation& target) {
  return {"promote",
          RunPromote,
          "Make a follower the primary",
          "hashery promote --server 10.0.0.2:7411",
          {Switch("--force", "Do without the standby, which may lose acknowledged writes",
                  target.force)}};
}

CommandSpec StandbyCommand(Invocation& target) {
  return {"standby",
          RunStandby,
          "Choose which follower of a primary acknowledges replicated writes",
          "hashery standby 10.0.0.3:7411 --server 10.0.0.1:7411",
          {{"FOLLOWER", "", "Its address, as `hashery info` shows it", Text(target.follower),
            Occurs::kRequired},
           Switch("--force", "The present standby is gone for good, and will never be promoted",
                  target.force)}};
}

}  // namespace hashery::cli
