// Shell completion: Complete, and the command that prints the scripts.

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands/commands.h"
#include "client/cli/flags/command_line.h"
#include "client/cli/printing/session_reports.h"
#include "engine/core/internal/names.h"
#include "shell_scripts.h"

namespace hashery::cli {
namespace {

// Short, since the user's shell is blocked until the server answers.
constexpr std::chrono::milliseconds kPatienceAtTab{1000};

bool IsPositional(const Flag& flag) { return flag.names.front() != '-'; }
bool LooksLikeFlag(absl::string_view word) { return word.size() > 1 && word.front() == '-'; }
std::vector<std::string> Spellings(const Flag& flag) { return absl::StrSplit(flag.names, ','); }

// Follows a command line word by word. Unlike the parser, it passes over whatever is wrong.
class Completer {
 public:
  void Take(const std::string& word) {
    if (awaiting_value_ != nullptr) {
      std::exchange(awaiting_value_, nullptr)->read.store(word).IgnoreError();
    } else if (LooksLikeFlag(word)) {
      const size_t equals = word.find('=');
      awaiting_value_ = FlagWithValue(word.substr(0, equals));
      if (awaiting_value_ != nullptr && equals != std::string::npos) Take(word.substr(equals + 1));
    } else if (const auto next = std::ranges::find(command_->subcommands, word, &CommandSpec::word);
               next != command_->subcommands.end()) {
      command_ = &*next;
    } else {
      ++positionals_;
    }
  }

  void Answer(const std::string& word, std::ostream& out) {
    if (awaiting_value_ != nullptr) {
      OfferValues(awaiting_value_, "");
    } else if (!absl::StartsWith(word, "-")) {
      for (const CommandSpec& each : command_->subcommands) Add(each.word, each.help);
      OfferValues(NextPositional(), "");
      if (word.empty() && command_->subcommands.empty() && NextPositional() == nullptr) {
        OfferFlags();
      }
    } else if (const size_t equals = word.find('='); equals != std::string::npos) {
      OfferValues(FlagWithValue(word.substr(0, equals)), word.substr(0, equals + 1));
    } else {
      OfferFlags();
    }
    out << (offers_files_ ? "files\n" : "words\n");
    for (const std::string& line : lines_) {
      if (absl::StartsWith(line, word)) out << line << '\n';
    }
  }

 private:
  std::array<const std::vector<Flag>*, 2> flag_lists() const {
    return {&command_->flags, &global_flags_};
  }

  const Flag* FlagWithValue(const std::string& spelling) const {
    for (const std::vector<Flag>* flags : flag_lists()) {
      for (const Flag& flag : *flags) {
        if (flag.occurs == Occurs::kWithoutValue) continue;
        if (std::ranges::count(Spellings(flag), spelling) > 0) return &flag;
      }
    }
    return nullptr;
  }

  const Flag* NextPositional() const {
    int left = positionals_;
    for (const Flag& flag : command_->flags) {
      if (IsPositional(flag) && (left-- == 0 || flag.occurs == Occurs::kOneOrMore)) return &flag;
    }
    return nullptr;
  }

  void Add(const std::string& word, const std::string& help = "") {
    lines_.push_back(word + (help.empty() ? "" : "\t") + absl::StrReplaceAll(help, {{"\n", " "}}));
  }

  void OfferFlags() {
    for (const std::vector<Flag>* flags : flag_lists()) {
      for (const Flag& flag : *flags) {
        if (IsPositional(flag)) continue;
        for (const std::string& spelling : Spellings(flag)) Add(spelling, flag.help);
      }
    }
    Add("--help", "Print the help and exit");
    if (command_ == &top_) Add("--version", "Print the version and exit");
  }

  void OfferValues(const Flag* flag, const std::string& prefix) {
    if (flag == nullptr) return;
    offers_files_ = flag->read.offer == Offer::kFiles;
    for (const std::string& word : flag->read.words) Add(prefix + word);
    if (flag->read.offer == Offer::kSessions) OfferSessions();
  }

  void OfferSessions() {
    ConnectOptions options = given_.connect;
    options.timeout = options.connect_timeout = kPatienceAtTab;
    options.retry_time = {};
    const absl::StatusOr<Client> client = Client::Connect(given_.server, options);
    if (!client.ok()) return;
    for (const SessionInfo& session : client->List().value_or(std::vector<SessionInfo>())) {
      if (command_->kind != SessionKind::kUnknown && session.kind != command_->kind) continue;
      // A shell puts these on the command line, so nothing but a name may pass.
      if (ValidateName("name", session.name).ok()) Add(session.name, KindName(session.kind));
    }
  }

  Invocation given_;
  const CommandSpec top_ = AllCommands(given_);
  const std::vector<Flag> global_flags_ = GlobalFlags(given_);
  const CommandSpec* command_ = &top_;
  const Flag* awaiting_value_ = nullptr;
  int positionals_ = 0;
  bool offers_files_ = false;
  std::vector<std::string> lines_;
};

absl::Status RunCompletion(const Invocation& invocation) {
  const std::string& shell = invocation.shell;
  const char* script = shell == "bash" ? kBashScript : shell == "zsh" ? kZshScript : kFishScript;
  return Print(invocation, {{"shell", shell}, {"script", script}}, script);
}

}  // namespace

CommandSpec CompletionCommand(Invocation& target) {
  return {"completion",
          RunCompletion,
          "Print a script that completes commands, flags and names in your shell",
          "source <(hashery completion bash)    # in ~/.bashrc\n"
          "  source <(hashery completion zsh)     # in ~/.zshrc, after compinit\n"
          "  hashery completion fish > ~/.config/fish/completions/hashery.fish",
          {{"SHELL", "", "bash, zsh or fish", OneOf(target.shell, "shell", {"bash", "zsh", "fish"}),
            Occurs::kRequired}}};
}

void Complete(std::vector<std::string> words, std::ostream& out) {
  if (words.empty()) words.emplace_back();
  Completer completer;
  for (size_t i = 0; i + 1 < words.size(); ++i) completer.Take(words[i]);
  completer.Answer(words.back(), out);
}

}  // namespace hashery::cli
