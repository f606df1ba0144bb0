# The static library `laszip`. Debian 12 has no package of it, so it is built from source.
set(HASHERY_LASZIP_SOURCE "" CACHE PATH "LASzip's source, 3.5 or newer. If empty, it is downloaded")
set(laszip_source ${HASHERY_LASZIP_SOURCE})
if(NOT laszip_source)
  set(laszip_source ${PROJECT_SOURCE_DIR}/build/laszip)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup_laszip.sh COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${PROJECT_SOURCE_DIR}/scripts/requirements/laszip.txt)
endif()

file(GLOB license ${laszip_source}/COPYING*)
set(HASHERY_LASZIP_LICENSE ${license} CACHE INTERNAL "")

file(GLOB laszip_sources ${laszip_source}/src/*.cpp)
list(FILTER laszip_sources EXCLUDE REGEX "/las(un)?zipper\\.cpp$")

# Builds a changed copy of one source in its place.
function(patch_laszip name from to)
  file(READ ${laszip_source}/src/${name} text)
  string(FIND "${text}" "${from}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "${laszip_source}/src/${name} cannot be patched against damaged LAZ files. "
                        "Leave out HASHERY_LASZIP_SOURCE, or fit the patch to this LASzip.")
  endif()
  string(REPLACE "${from}" "${to}" text "${text}")
  file(CONFIGURE OUTPUT laszip/${name} CONTENT "@text@" @ONLY)
  list(FILTER laszip_sources EXCLUDE REGEX "/${name}$")
  set(laszip_sources ${laszip_sources} ${CMAKE_CURRENT_BINARY_DIR}/laszip/${name} PARENT_SCOPE)
endfunction()

# Fuzzing finds two crashes on damaged data. 4711 is what LASzip throws for other damage.
# A value outside the coder's interval indexes past a table.
patch_laszip(arithmeticdecoder.cpp
  "U32 n, sym, x, y = length;" "U32 n, sym, x, y = length; if (value >= length) throw 4711;")
# The reader of GPS times calls itself once for a sound point, and otherwise until the stack
# overflows. It has no other use for `context`, which starts at 0 for each point.
patch_laszip(lasreaditemcompressed_v2.cpp
  " read(item, context);" " { if (++context > 8) throw 4711; read(item, context); }")

add_library(laszip STATIC ${laszip_sources})
target_include_directories(laszip PRIVATE ${laszip_source}/src)
target_include_directories(laszip SYSTEM PUBLIC
                           ${laszip_source}/dll ${laszip_source}/include/laszip)
target_compile_definitions(laszip PRIVATE LASZIPDLL_EXPORTS UNORDERED HAVE_UNORDERED_MAP=1 NDEBUG)
# It reads values through pointers of other types, at any alignment.
target_compile_options(laszip PRIVATE -w -O1 -fno-strict-aliasing -fno-sanitize=undefined)
set_target_properties(laszip PROPERTIES CXX_STANDARD 17 UNITY_BUILD OFF)
target_precompile_headers(laszip PRIVATE <cmath> <stdexcept> <string> <vector>)
