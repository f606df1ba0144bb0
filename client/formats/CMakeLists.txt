# Debian's package file for libzip insists on command-line tools that are not needed.
find_path(HASHERY_ZIP_INCLUDE zip.h REQUIRED)
find_library(HASHERY_ZIP_LIBRARY zip REQUIRED)
find_path(HASHERY_XXHASH_INCLUDE xxhash.h REQUIRED)
find_package(PNG REQUIRED)
include(laszip.cmake)

# Plain files, which is all that the client needs for its backups.
hashery_library(files SOURCES bytes/byte_source.cc bytes/output_file.cc LINKS hashery::core)

hashery_library(string_keys SOURCES string_keys.cc LINKS hashery::core)
target_include_directories(hashery_string_keys SYSTEM PRIVATE ${HASHERY_XXHASH_INCLUDE})

hashery_library(formats
  SOURCES costmap_writer.cc
          output.cc point_reader.cc point_writer.cc poses.cc records.cc table_writer.cc top_view.cc
          arrays/array_reader.cc arrays/npy.cc arrays/npz.cc arrays/safetensors.cc arrays/values.cc
          bytes/file_format.cc
          clouds/array_points.cc clouds/grid_export.cc
          clouds/las.cc clouds/laz.cc clouds/lzf_stream.cc clouds/pcd.cc
          clouds/ply.cc clouds/point_encoding.cc clouds/point_record.cc clouds/point_sources.cc
          clouds/pose_names.cc clouds/position_names.cc clouds/raw_points.cc clouds/text_points.cc
          picture/canvas.cc picture/height_map.cc
          tables/array_records.cc tables/csv_records.cc tables/csv_string_keys.cc
          tables/field_names.cc tables/table_definition.cc
          text/csv_reader.cc text/csv_splitter.cc text/csv_writer.cc text/fields.cc text/hex_keys.cc
          text/line_reader.cc text/number_parser.cc text/spec_text.cc
  LINKS hashery::core hashery::files hashery::string_keys)
target_include_directories(hashery_formats SYSTEM PRIVATE ${HASHERY_ZIP_INCLUDE})
target_link_libraries(hashery_formats PRIVATE
  ${HASHERY_ZIP_LIBRARY} absl::str_format laszip nlohmann_json::nlohmann_json PNG::PNG)
# This would take many seconds to optimise. Not -O0, as server/CMakeLists.txt explains.
set_source_files_properties(arrays/safetensors.cc PROPERTIES
                            COMPILE_OPTIONS -Og SKIP_PRECOMPILE_HEADERS ON)
# Parsing these is most of the time that each small file takes to compile.
target_precompile_headers(hashery_formats PRIVATE
  <algorithm> <functional> <map> <memory> <span> <vector> <absl/status/statusor.h>
  <absl/strings/ascii.h> <absl/strings/str_cat.h> <absl/strings/str_split.h>)
