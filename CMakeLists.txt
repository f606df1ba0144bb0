cmake_minimum_required(VERSION 3.25)
project(Hashery VERSION 0.1.0 LANGUAGES CXX)

set(HASHERY_CUDA AUTO CACHE STRING "Build the CUDA device: AUTO (if nvcc is found), ON or OFF")
set(HASHERY_SANITIZERS "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
option(HASHERY_ENGINE_ONLY "Leave out everything that needs gRPC" OFF)
option(HASHERY_TESTS "Build the tests" ON)
option(HASHERY_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/compilers.cmake)
include(cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
include(cmake/conda.cmake)
add_subdirectory(engine)

if(NOT HASHERY_ENGINE_ONLY)
  # Current Protocol Buffers ships a package file; Debian's and Ubuntu's need CMake's own module.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)
  add_subdirectory(proto)
  add_subdirectory(client)
  add_subdirectory(server)
  add_subdirectory(native)
  add_subdirectory(bench)
endif()

if(HASHERY_TESTS)
  enable_testing()
  find_package(GTest CONFIG REQUIRED)
  add_subdirectory(tests)
endif()

include(cmake/install.cmake)
# A Debian package can depend only on Debian's libraries.
if(NOT HASHERY_FROM_CONDA)
  include(cmake/deb.cmake)
endif()
