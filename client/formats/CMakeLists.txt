# Debian's package file for libzip insists on command-line tools that are not needed.
find_path(HASHERY_ZIP_INCLUDE zip.h REQUIRED)
find_library(HASHERY_ZIP_LIBRARY zip REQUIRED)

hashery_library(formats
  SOURCES array_reader.cc array_records.cc byte_source.cc csv_reader.cc csv_records.cc
          csv_splitter.cc csv_writer.cc field_names.cc file_format.cc hex_keys.cc line_reader.cc
          npy.cc npz.cc number_parser.cc output.cc output_file.cc points.cc records.cc
          safetensors.cc spec_text.cc table_definition.cc table_writer.cc values.cc
  LINKS hashery::core)
target_include_directories(hashery_formats SYSTEM PRIVATE ${HASHERY_ZIP_INCLUDE})
target_link_libraries(hashery_formats PRIVATE ${HASHERY_ZIP_LIBRARY} nlohmann_json::nlohmann_json)
# This handles only a header, and would take many seconds to optimise.
set_source_files_properties(safetensors.cc PROPERTIES
                            COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
# Parsing these is most of the time that each small file takes to compile.
target_precompile_headers(hashery_formats PRIVATE
  <algorithm> <functional> <map> <memory> <span> <vector> <absl/status/statusor.h>
  <absl/strings/ascii.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
