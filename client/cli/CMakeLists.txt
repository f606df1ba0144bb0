add_executable(hashery
  batch_loader.cc command_line.cc export_command.cc flag_values.cc import_command.cc
  json_printer.cc main.cc progress.cc table_commands.cc text_printer.cc value_text.cc
  voxelize_command.cc)
target_link_libraries(hashery PRIVATE
  hashery::client hashery::formats CLI11::CLI11 nlohmann_json::nlohmann_json)
target_precompile_headers(hashery REUSE_FROM hashery_formats)
# These run for microseconds and would take many seconds to optimise.
set_source_files_properties(command_line.cc json_printer.cc PROPERTIES
                            COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
