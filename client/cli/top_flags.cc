// The top of the command table.

#include <cstdlib>

#include "client/cli/command_spec.h"

namespace hashery::cli {

Invocation InvocationFromEnvironment() {
  Invocation invocation;
  if (const char* server = std::getenv("HASHERY_SERVER"); server != nullptr && *server != 0) {
    invocation.server = server;
  }
  return invocation;
}

CommandSpec AllCommands(Invocation& target) {
  CommandSpec top{.help = "Hash tables and voxels on a Hashery server",
                  .examples =
                      "hashery table create users --key int64 --column embedding:float32x64\n"
                      "  hashery table insert users users.npz\n"
                      "  hashery backup users -o users.backup\n"
                      "  hashery voxelize scan.bin --voxel-size 0.1 -o voxels.npz\n"
                      "  hashery grid create map --voxel-size 0.1\n"
                      "  hashery grid insert map scan1.pcd scan2.pcd --poses poses.txt",
                  .subcommands = SessionCommands(target)};
  top.subcommands.push_back(TableCommands(target));
  top.subcommands.push_back(GridCommands(target));
  top.subcommands.push_back(VoxelizeCommand(target));
  top.subcommands.push_back(
      {Command::kCompletion,
       "completion",
       "Print a script that completes commands, flags and names in your shell",
       "source <(hashery completion bash)    # in ~/.bashrc\n"
       "  source <(hashery completion zsh)     # in ~/.zshrc, after compinit\n"
       "  hashery completion fish > ~/.config/fish/completions/hashery.fish",
       {{"SHELL", "", "bash, zsh or fish", Word(target.shell, ParseShell, Shell::kFish),
         Occurs::kRequired}}});
  return top;
}

std::vector<Flag> GlobalFlags(Invocation& target) {
  return {
      {"--server", "ADDRESS",
       absl::StrCat("HOST:PORT or unix:PATH (default: $HASHERY_SERVER, or ", kDefaultServerAddress,
                    ")"),
       Text(target.server)},
      {"--transport", "NAME", "auto (default; same_host where it can be had), grpc or same_host",
       Word(target.connect.transport, ParseTransportKind, TransportKind::kSameHost,
            TransportKind::kAuto)},
      {"--retry-time", "TIME", "How long to wait for a server that restarts (default: 30s)",
       Parsed(target.connect.retry_time, ParseRetryTime)},
      Switch("--json", "Print one JSON value", target.json)};
}

}  // namespace hashery::cli
