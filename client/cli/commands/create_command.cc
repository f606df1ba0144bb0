// table create and grid create.

#include <array>
#include <utility>

#include "client/cli/commands/commands.h"
#include "engine/core/status.h"

namespace hashery::cli {
namespace {

template <auto kField>
void CopyField(const TableSpec& from, TableSpec& to) {
  to.*kField = from.*kField;
}

struct OptionFlag {
  const char* flag;
  const char* field;  // In the protocol. Null if a session that exists need not agree.
  void (*copy)(const TableSpec& from, TableSpec& to);  // Null if only grids have it.
};

constexpr std::array<OptionFlag, 9> kOptionFlags = {{
    {"--index", "index", CopyField<&TableSpec::index>},
    {"--capacity", nullptr, CopyField<&TableSpec::capacity>},
    {"--max-rows", "max_rows", CopyField<&TableSpec::max_rows>},
    {"--max-voxels", "max_voxels", nullptr},
    {"--when-full", "when_full", CopyField<&TableSpec::when_full>},
    {"--memory-limit", "memory_limit_bytes", CopyField<&TableSpec::memory_limit_bytes>},
    {"--ttl", "ttl_seconds", CopyField<&TableSpec::ttl_seconds>},
    {"--no-reuse-rows", "reuse_rows", CopyField<&TableSpec::reuse_rows>},
    {"--durability", "durability", CopyField<&TableSpec::durability>},
}};

// A flag binds --exist-ok even where it gives the default, and --like stands for every flag.
CreateOptions OptionsOf(const Invocation& invocation) {
  CreateOptions options = invocation.create;
  const bool is_copy = !invocation.like.empty();
  if (is_copy) options.required_options.emplace_back("columns");
  for (const auto& [flag, field, copy] : kOptionFlags) {
    const bool is_given = invocation.has_flag(flag) || (is_copy && copy != nullptr);
    if (is_given && field != nullptr) options.required_options.emplace_back(field);
  }
  return options;
}

absl::StatusOr<SessionInfo> CreateTable(const Invocation& invocation, const Client& client) {
  TableSpec spec = invocation.table;
  spec.durability = invocation.durability.value_or(spec.durability);
  if (!invocation.like.empty()) {
    HASHERY_ASSIGN_OR_RETURN(const TableHandle model,
                             WithContext(client.OpenTable(invocation.like), "--like"));
    const TableSpec typed = std::exchange(spec, model.spec());
    for (const auto& [flag, field, copy] : kOptionFlags) {
      if (copy != nullptr && invocation.has_flag(flag)) copy(typed, spec);
    }
  }
  HASHERY_ASSIGN_OR_RETURN(const TableHandle table,
                           client.CreateTable(invocation.name, spec, OptionsOf(invocation)));
  return table.description();
}

absl::StatusOr<SessionInfo> CreateGrid(const Invocation& invocation, const Client& client) {
  GridSpec spec = invocation.grid;
  spec.durability = invocation.durability.value_or(spec.durability);
  HASHERY_ASSIGN_OR_RETURN(const GridHandle grid,
                           client.CreateGrid(invocation.name, spec, OptionsOf(invocation)));
  return grid.description();
}

}  // namespace

absl::Status RunCreate(const Context& context) {
  const auto& [invocation, client, printer, remarks] = context;
  HASHERY_ASSIGN_OR_RETURN(const SessionInfo session, invocation.command == Command::kGridCreate
                                                          ? CreateGrid(invocation, client)
                                                          : CreateTable(invocation, client));
  printer.Created(session);
  return absl::OkStatus();
}

}  // namespace hashery::cli
