hashery_library(core
  SOURCES dtype.cc durability.cc embedding.cc grid_spec.cc registration.cc shard.cc table_spec.cc
          tensor.cc voxelize_settings.cc internal/byte_size.cc internal/change_history.cc
          internal/names.cc internal/point_checks.cc internal/record_checks.cc internal/version.cc
          occupancy_spec.cc internal/cgroup.cc internal/host_process.cc
  LINKS absl::function_ref absl::status absl::statusor absl::strings absl::str_format)
set_source_files_properties(internal/version.cc PROPERTIES
                            COMPILE_DEFINITIONS HASHERY_VERSION="${PROJECT_VERSION}")
