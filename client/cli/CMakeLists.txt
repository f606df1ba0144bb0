set(flags point_flags.cc session_flags.cc table_flags.cc top_flags.cc)
add_executable(hashery
  advice.cc batch_loader.cc cloud_outputs.cc command_line.cc completion.cc conflicts.cc
  create_command.cc export_command.cc flag_values.cc grid_commands.cc grid_insert_command.cc
  import_command.cc json_printer.cc labels.cc main.cc progress.cc scan_poses.cc session_commands.cc
  session_text.cc table_commands.cc text_printer.cc tokens.cc usage_rules.cc value_text.cc
  voxelize_command.cc ${flags})
target_link_libraries(hashery PRIVATE
  absl::hash hashery::client hashery::formats hashery::storage CLI11::CLI11
  nlohmann_json::nlohmann_json)
# A precompiled header serves only code with its own options.
target_compile_options(hashery PRIVATE ${HASHERY_PIC_OPTIONS})
target_precompile_headers(hashery REUSE_FROM hashery_formats)
# These run for microseconds and would take many seconds to optimise.
set_source_files_properties(command_line.cc completion.cc json_printer.cc session_text.cc ${flags}
                            PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

# `hashery completion` prints the same scripts that are installed.
foreach(shell bash fish zsh)
  file(READ shells/hashery.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS shells/hashery.${shell})
endforeach()
configure_file(shells/shell_scripts.h.in shell_scripts.h @ONLY)
target_include_directories(hashery PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
