# Language standards, flags, and whether CUDA is built.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Most of a small source's time goes on its headers, so several are compiled as one. Names in unnamed
# namespaces must therefore differ within a target, which the linter checks. The debug preset
# compiles each alone.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Both devices must round alike, so neither compiler may fuse a multiply with an add.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-Wall;-Wextra;-Wno-missing-field-initializers>"
  # A switch over calls or effects must not compile with one left out.
  "$<$<COMPILE_LANGUAGE:CXX>:-Werror=switch>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>")
if(HASHERY_COMPACT_KERNELS)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>")
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-lineinfo>")
endif()
# GCC 12 reports overlaps and uninitialised reads inside std::string and std::optional that are not.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict;-Wno-maybe-uninitialized>")
endif()
if(HASHERY_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()

if(HASHERY_SANITIZERS)
  add_compile_options(-fsanitize=${HASHERY_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${HASHERY_SANITIZERS})
endif()

set(HASHERY_WITH_CUDA ${HASHERY_CUDA})
if(HASHERY_CUDA STREQUAL "AUTO")
  find_program(HASHERY_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT CMAKE_CUDA_COMPILER AND HASHERY_NVCC)
    set(CMAKE_CUDA_COMPILER ${HASHERY_NVCC})
  endif()
  if(CMAKE_CUDA_COMPILER)
    set(HASHERY_WITH_CUDA ON)
  else()
    set(HASHERY_WITH_CUDA OFF)
  endif()
endif()

if(HASHERY_WITH_CUDA)
  # Unless told otherwise, build for one architecture: that of the first GPU here, or Hopper.
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE capability ERROR_QUIET)
    if(capability MATCHES "^([0-9]+)\\.([0-9])")
      set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    else()
      set(CMAKE_CUDA_ARCHITECTURES 90)
    endif()
  endif()
  enable_language(CUDA)
  # Not find_package(CUDAToolkit), which in CMake 3.25 fails on a toolkit without nvToolsExt.
  set(HASHERY_OLDEST_NVCC 12.8)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS HASHERY_OLDEST_NVCC)
    message(FATAL_ERROR "nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than ${HASHERY_OLDEST_NVCC}; "
                        "install a newer one, or pass -DHASHERY_CUDA=OFF")
  endif()
  # CMake 3.25.1 does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  # A static runtime loads the driver on first use, so the programs start without one.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  message(STATUS "Hashery: building the CUDA device for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  message(STATUS "Hashery: building without CUDA")
endif()
