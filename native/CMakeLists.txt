hashery_library(hosted SOURCES hosted_server.cc server.cc LINKS hashery::daemon)

# For Python, which loads it by its path. It is never unloaded, since gRPC's threads stay.
add_library(hashery_native SHARED c_interface.cc kept_call.cc views.cc)
target_link_libraries(hashery_native PRIVATE hashery::hosted hashery::mapped)
target_compile_options(hashery_native PRIVATE ${HASHERY_PIC_OPTIONS})
target_link_options(hashery_native PRIVATE "LINKER:-z,nodelete"
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# A sanitizer's functions are left for the program to define.
if(NOT HASHERY_SANITIZERS)
  target_link_options(hashery_native PRIVATE "LINKER:-z,defs")
endif()
set_target_properties(hashery_native PROPERTIES
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Python looks beside bin. For a current gRPC, scripts/build.sh puts a bundle in the link's place.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_custom_command(TARGET hashery_native POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../native/libhashery_native.so
          ${PROJECT_BINARY_DIR}/lib/libhashery_native.so
  VERBATIM)

add_executable(hasheryd_launcher EXCLUDE_FROM_ALL launcher.cc)
target_include_directories(hasheryd_launcher PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hasheryd_launcher PRIVATE hashery_native hashery_allocator)
# The program itself calls nothing of jemalloc's.
target_link_options(hasheryd_launcher PRIVATE LINKER:--no-as-needed)
