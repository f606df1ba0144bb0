# The static library `laszip`. Debian 12 has no package of it, so it is built from source.
set(HASHERY_LASZIP_SOURCE "" CACHE PATH "LASzip's source, 3.5 or newer. If empty, it is downloaded")
set(laszip_source ${HASHERY_LASZIP_SOURCE})
if(NOT laszip_source)
  set(laszip_source ${PROJECT_SOURCE_DIR}/build/laszip)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup_laszip.sh COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${PROJECT_SOURCE_DIR}/scripts/requirements/laszip.txt)
endif()

file(GLOB laszip_sources ${laszip_source}/src/*.cpp)
list(FILTER laszip_sources EXCLUDE REGEX "las(un)?zipper")
add_library(laszip STATIC ${laszip_sources})
target_include_directories(laszip SYSTEM PUBLIC
                           ${laszip_source}/dll ${laszip_source}/include/laszip)
target_compile_definitions(laszip PRIVATE LASZIPDLL_EXPORTS UNORDERED HAVE_UNORDERED_MAP=1 NDEBUG)
# It reads values through pointers of other types, at any alignment.
target_compile_options(laszip PRIVATE -w -O1 -fno-strict-aliasing -fno-sanitize=undefined)
set_target_properties(laszip PROPERTIES CXX_STANDARD 17)
target_precompile_headers(laszip PRIVATE <cmath> <stdexcept> <string> <vector>)
