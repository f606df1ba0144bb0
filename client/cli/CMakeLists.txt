add_executable(hashery
  main.cc
  commands/batch_loader.cc commands/change_commands.cc commands/cloud_outputs.cc
  commands/conflicts.cc
  commands/create_command.cc commands/export_command.cc commands/grid_commands.cc
  commands/grid_insert_command.cc commands/grid_merge_commands.cc commands/registering.cc
  commands/group_commands.cc
  commands/import_command.cc commands/labels.cc
  commands/occupancy_commands.cc commands/occupancy_insert_command.cc commands/queries.cc
  commands/scan_poses.cc commands/session_commands.cc commands/table_commands.cc
  commands/token_commands.cc commands/voxelize_command.cc
  flags/command_line.cc flags/completion.cc flags/file_flags.cc flags/flag_values.cc
  printing/output.cc printing/point_reports.cc printing/progress.cc printing/server_report.cc
  printing/session_reports.cc printing/value_text.cc)
target_link_libraries(hashery PRIVATE
  absl::hash hashery::client hashery::formats hashery::storage CLI11::CLI11
  nlohmann_json::nlohmann_json)
# A precompiled header serves only code with its own options.
target_compile_options(hashery PRIVATE ${HASHERY_PIC_OPTIONS})
target_precompile_headers(hashery REUSE_FROM hashery_formats)
# These would take many seconds to optimise. Not -O0, as server/CMakeLists.txt explains.
set_source_files_properties(flags/command_line.cc printing/server_report.cc
                            printing/session_reports.cc
                            PROPERTIES COMPILE_OPTIONS -Og SKIP_PRECOMPILE_HEADERS ON)

# `hashery completion` prints the same scripts that are installed.
foreach(shell bash fish zsh)
  file(READ shells/hashery.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS shells/hashery.${shell})
endforeach()
configure_file(shells/shell_scripts.h.in shell_scripts.h @ONLY)
target_include_directories(hashery PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
