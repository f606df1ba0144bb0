find_library(HASHERY_HIREDIS NAMES libhiredis.a hiredis REQUIRED)
find_package(octomap REQUIRED)

hashery_library(bench
  SOURCES ceilings.cc cpu.cc embeddings.cc grids.cc local_server.cc measure.cc scans.cc storage.cc table_bench.cc
          eviction.cc host_columns.cc occupancy.cc tables.cc voxelize.cc
          requests/daemon.cc requests/echo.cc requests/merging.cc requests/overload.cc
          requests/served_table.cc requests/server.cc requests/sweep.cc requests/traffic.cc
          requests/valkey.cc
  CUDA_SOURCES kernels.cu
  LINKS hashery::server hashery::client hashery::formats absl::flat_hash_map ${HASHERY_HIREDIS}
        octomap-static octomath-static)

add_executable(hashery-bench main.cc)
add_dependencies(hashery-bench hasheryd)
target_link_libraries(hashery-bench PRIVATE hashery::bench hashery_allocator CLI11::CLI11
  nlohmann_json::nlohmann_json)
# CLI11 is slow to optimise. Not -O0, as server/CMakeLists.txt explains.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -Og)
