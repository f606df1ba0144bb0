// The top of the command table.

#include "client/cli/flags/command_spec.h"

namespace hashery::cli {

namespace {

CommandSpec TokenCommands(Grant& grant) {
  Reader rights = Parsed(grant.rights, ParseRights);
  rights.words = {"read", "write", "admin"};
  const std::string examples =
      "umask 077  # so that only you can read the file\n"
      "  hashery token new admin '*' >> tokens.txt\n"
      "  hashery token new write 'team-a.*' --memory 20GiB >> tokens.txt";
  return {
      .word = "token",
      .help = "Make tokens for a server's --tokens file, or show its local token",
      .examples = examples,
      .subcommands = {{Command::kTokenNew,
                       "new",
                       "Print a line for the tokens file, whose first word is a new token",
                       examples,
                       {{"RIGHTS", "", "read, write or admin", rights, Occurs::kRequired},
                        {"PATTERN", "", "A session's name, or the start of one and *",
                         Parsed(grant.pattern, ParsePattern), Occurs::kRequired},
                        {"--memory", "SIZE",
                         "The most device memory that the matching sessions may use together",
                         Parsed(grant.memory_bytes, ParseMemoryLimit)}}},
                      {Command::kTokenShow, "show",
                       "Print the token that your own server made at its start, for other programs",
                       "export HASHERY_TOKEN=$(hashery token show)"}}};
}

}  // namespace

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
  top.subcommands.push_back(TokenCommands(target.grant));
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
  TlsOptions& tls = target.connect.tls;
  return {
      {"--server", "ADDRESS",
       absl::StrCat("HOST:PORT or unix:PATH; for shards, several with commas between them\n"
                    "(default: $HASHERY_SERVER, or ",
                    kDefaultServerAddress, ")"),
       Text(target.server)},
      {"--transport", "NAME", "auto (default; same_host where it can be had), grpc or same_host",
       Word(target.connect.transport, ParseTransportKind, TransportKind::kSameHost,
            TransportKind::kAuto)},
      {"--retry-time", "TIME", "How long to wait for a server that restarts (default: 30s)",
       Parsed(target.connect.retry_time, ParseRetryTime)},
      {"--token-file",
       "FILE",
       "A file that holds your token (default: the token in $HASHERY_TOKEN)",
       {Parsed(target.connect.token, ReadTokenFile).store, Offer::kFiles}},
      Switch("--tls", "Use TLS, as each --tls-* flag does. With none, $HASHERY_TLS* decide",
             tls.enabled),
      {"--tls-ca", "FILE", "Who signed the server's certificate (default: the system's roots)",
       Path(tls.ca_file)},
      {"--tls-cert", "FILE", "Your certificate, for mutual TLS", Path(tls.cert_file)},
      {"--tls-key", "FILE", "Its key", Path(tls.key_file)},
      {"--tls-server-name", "NAME", "The name in the server's certificate, if not the address's",
       Text(tls.server_name)},
      Switch("--insecure", "Let the token go without TLS to another host", target.connect.insecure),
      Switch("--json", "Print one JSON value", target.json)};
}

}  // namespace hashery::cli
