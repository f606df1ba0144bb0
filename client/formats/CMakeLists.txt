# Debian's package file for libzip insists on command-line tools that are not needed.
find_path(HASHERY_ZIP_INCLUDE zip.h REQUIRED)
find_library(HASHERY_ZIP_LIBRARY zip REQUIRED)
find_package(PNG REQUIRED)
include(laszip.cmake)

# Plain files, which is all that the client needs for its backups.
hashery_library(files SOURCES byte_source.cc output_file.cc LINKS hashery::core)

hashery_library(formats
  SOURCES array_reader.cc array_records.cc csv_reader.cc csv_records.cc
          csv_splitter.cc csv_writer.cc field_names.cc file_format.cc hex_keys.cc line_reader.cc
          npy.cc npz.cc number_parser.cc output.cc records.cc safetensors.cc
          spec_text.cc spool.cc table_definition.cc table_writer.cc values.cc
          # Points, poses and pictures.
          bounds.cc canvas.cc height_map.cc las.cc las_header.cc laz.cc lzf_stream.cc pcd.cc
          pcd_header.cc ply.cc ply_header.cc point_encoding.cc point_reader.cc point_record.cc
          point_sources.cc point_writer.cc points.cc poses.cc text_points.cc top_view.cc
  LINKS hashery::core hashery::files)
target_include_directories(hashery_formats SYSTEM PRIVATE ${HASHERY_ZIP_INCLUDE})
target_link_libraries(hashery_formats PRIVATE
  ${HASHERY_ZIP_LIBRARY} absl::str_format laszip nlohmann_json::nlohmann_json PNG::PNG)
# This handles only a header, and would take many seconds to optimise.
set_source_files_properties(safetensors.cc PROPERTIES
                            COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
# Parsing these is most of the time that each small file takes to compile.
target_precompile_headers(hashery_formats PRIVATE
  <algorithm> <functional> <map> <memory> <span> <vector> <absl/status/statusor.h>
  <absl/strings/ascii.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
