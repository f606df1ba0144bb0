set(flags flags/point_flags.cc flags/session_flags.cc flags/table_flags.cc flags/top_flags.cc)
add_executable(hashery
  main.cc
  commands/batch_loader.cc commands/cloud_outputs.cc commands/conflicts.cc
  commands/create_command.cc commands/export_command.cc commands/grid_commands.cc
  commands/grid_insert_command.cc commands/import_command.cc commands/labels.cc
  commands/scan_poses.cc commands/session_commands.cc commands/table_commands.cc commands/tokens.cc
  commands/voxelize_command.cc
  flags/command_line.cc flags/completion.cc flags/flag_values.cc flags/usage_rules.cc
  printing/advice.cc printing/json_printer.cc printing/progress.cc printing/session_text.cc
  printing/text_printer.cc printing/value_text.cc
  ${flags})
target_link_libraries(hashery PRIVATE
  absl::hash hashery::client hashery::formats hashery::storage CLI11::CLI11
  nlohmann_json::nlohmann_json)
# A precompiled header serves only code with its own options.
target_compile_options(hashery PRIVATE ${HASHERY_PIC_OPTIONS})
target_precompile_headers(hashery REUSE_FROM hashery_formats)
# These run for microseconds and would take many seconds to optimise.
set_source_files_properties(flags/command_line.cc flags/completion.cc printing/json_printer.cc
                            printing/session_text.cc ${flags}
                            PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

# `hashery completion` prints the same scripts that are installed.
foreach(shell bash fish zsh)
  file(READ shells/hashery.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS shells/hashery.${shell})
endforeach()
configure_file(shells/shell_scripts.h.in shell_scripts.h @ONLY)
target_include_directories(hashery PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
