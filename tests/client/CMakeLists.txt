find_package(PNG REQUIRED)
hashery_test(formats
  SOURCES formats_test.cc point_fixtures.cc point_layouts_test.cc point_output_test.cc
    point_reader_test.cc poses_test.cc
  LINKS hashery::formats laszip nlohmann_json::nlohmann_json PNG::PNG)

hashery_test(client
  SOURCES changes_test.cc changing_columns_test.cc client_test.cc credentials_test.cc
    declarations_test.cc embeddings_test.cc gpu_test.cc in_process_test.cc key_forms_test.cc
    losses_test.cc lost_calls_test.cc replicas_test.cc retries_test.cc same_host_test.cc
    shard_mixtures_test.cc shard_sessions_test.cc shards_test.cc shared_rules_test.cc
    transports_test.cc workers_test.cc
  LINKS hashery::client hashery::hosted hashery::proto ${CMAKE_DL_LIBS})
target_compile_definitions(client_test PRIVATE
  HASHERY_BUILD_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  HASHERY_GOLDEN_DIR="${PROJECT_SOURCE_DIR}/tests/golden")
add_dependencies(client_test hasheryd)
