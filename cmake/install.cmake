# What `cmake --install` puts in place, and what find_package(Hashery) then finds.

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DOCDIR share/doc/hashery)
include(GNUInstallDirs)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Hashery)

set(public_headers ${PROJECT_BINARY_DIR}/include)
add_custom_command(OUTPUT ${public_headers}.stamp DEPFILE ${public_headers}.d
                   DEPENDS ${CMAKE_CURRENT_LIST_DIR}/public_headers.cmake
                   COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${public_headers}
                           -P ${CMAKE_CURRENT_LIST_DIR}/public_headers.cmake
                   COMMENT "Gathering the public headers" VERBATIM)
add_custom_target(hashery_headers DEPENDS ${public_headers}.stamp)
install(DIRECTORY ${public_headers}/hashery TYPE INCLUDE)

# Installs a library under the name Hashery::`name`, with those of ours that its users must link.
function(hashery_export target name export)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH_USE_LINK_PATH ON)
  # The folders that its own sources need are no business of its users.
  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
    get_property(folders TARGET ${target} PROPERTY ${property})
    list(TRANSFORM folders REPLACE "^/.*" "$<BUILD_INTERFACE:\\0>")
    set_property(TARGET ${target} PROPERTY ${property} ${folders})
  endforeach()
  install(TARGETS ${target} EXPORT ${export})

  get_property(links TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "hashery::[a-z_]+" links "${links}")
  foreach(link IN LISTS links)
    string(REPLACE "hashery::" "" link ${link})
    get_property(is_exported TARGET hashery_${link} PROPERTY EXPORT_NAME SET)
    if(NOT is_exported)
      hashery_export(hashery_${link} internal_${link} ${export})
    endif()
  endforeach()
endfunction()

hashery_export(hashery_core internal_core HasheryCoreTargets)
install(EXPORT HasheryCoreTargets NAMESPACE Hashery:: DESTINATION ${package_dir})

set(components engine)
if(NOT HASHERY_ENGINE_ONLY)
  list(PREPEND components client)
endif()
foreach(component IN LISTS components)
  add_library(Hashery::${component} ALIAS hashery_${component})
  add_dependencies(hashery_${component} hashery_headers)
  target_compile_features(hashery_${component} INTERFACE cxx_std_20)
  target_include_directories(hashery_${component} INTERFACE
    $<BUILD_INTERFACE:${public_headers}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  hashery_export(hashery_${component} ${component} Hashery-${component})
  install(EXPORT Hashery-${component} NAMESPACE Hashery:: DESTINATION ${package_dir})
endforeach()

if(NOT HASHERY_ENGINE_ONLY)
  # Static, like the client: Protocol Buffers ends a program that has two copies of our messages.
  add_library(Hashery::server ALIAS hashery_hosted)
  if(HASHERY_WITH_CUDA)
    # A user's project need not have the language CUDA, which would bring this by itself.
    find_library(HASHERY_CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
    set_property(TARGET hashery_device APPEND PROPERTY INTERFACE_LINK_LIBRARIES
                 $<INSTALL_INTERFACE:${HASHERY_CUDART}> $<INSTALL_INTERFACE:rt>)
  endif()
  hashery_export(hashery_hosted server Hashery-server)
  install(EXPORT Hashery-server NAMESPACE Hashery:: DESTINATION ${package_dir})
  list(APPEND components server)
endif()

list(JOIN components ", " components_text)
# Debian's gRPCConfig.cmake fails without the plugin.
set(client_packages "libgrpc++-dev, libprotobuf-dev, protobuf-compiler-grpc")
if(absl_VERSION)
  set(exact_absl "${absl_VERSION} EXACT")
endif()
set(protobuf_mode MODULE)
if(Protobuf_CONFIG)
  set(protobuf_mode CONFIG)
endif()
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/HasheryConfig.cmake.in
  package/HasheryConfig.cmake INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_INCLUDEDIR
  NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(package/HasheryConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/HasheryConfig.cmake
              ${PROJECT_BINARY_DIR}/package/HasheryConfigVersion.cmake DESTINATION ${package_dir})

install(DIRECTORY proto/hashery TYPE INCLUDE FILES_MATCHING PATTERN *.proto)
install(DIRECTORY docs TYPE DOC)
install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

if(NOT HASHERY_ENGINE_ONLY)
  # They find a gRPC that is in a prefix of its own.
  set_target_properties(hashery hashery-bench hasheryd hashery_native
                        PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS hashery hashery-bench hasheryd)
  # Python looks beside bin, whatever the folder of libraries is called.
  install(TARGETS hashery_native DESTINATION lib)

  # The licences of the libraries that are compiled in. Debian and Ubuntu keep them in these places.
  install(FILES ${HASHERY_LASZIP_LICENSE} DESTINATION ${CMAKE_INSTALL_DOCDIR}/laszip)
  foreach(package libcli11-dev libxxhash-dev nlohmann-json3-dev)
    install(FILES /usr/share/doc/${package}/copyright OPTIONAL
            DESTINATION ${CMAKE_INSTALL_DOCDIR}/${package})
  endforeach()

  # systemd reads lib, whatever the folder of libraries is called.
  install(FILES deploy/systemd/hashery.service deploy/systemd/hashery-mps.service
          DESTINATION lib/systemd/system)
  install(FILES deploy/systemd/hashery.sysusers DESTINATION lib/sysusers.d RENAME hashery.conf)

  set(script client/cli/shells/hashery)
  set(share ${CMAKE_INSTALL_DATADIR})
  install(FILES ${script}.bash DESTINATION ${share}/bash-completion/completions RENAME hashery)
  install(FILES ${script}.fish DESTINATION ${share}/fish/vendor_completions.d)
  # The prefix is not known yet, and Debian's zsh reads only the second under /usr.
  foreach(folder site-functions vendor-completions)
    install(FILES ${script}.zsh DESTINATION ${share}/zsh/${folder} RENAME _hashery)
  endforeach()
endif()
