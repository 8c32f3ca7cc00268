# `cmake --install`, and the wheel, whose prefix is the directory of the Python package.

foreach(target kernelgate kernelgate-serve kernelgate-worker kernelgate_base kernelgate_core kernelgate_driver
        kernelgate_suites_loadable)
  if(TARGET ${target})
    list(APPEND installed_targets ${target})
  endif()
endforeach()
install(TARGETS ${installed_targets} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY registry/include/ DESTINATION include)
install(DIRECTORY ${package_directory} DESTINATION lib/cmake)
install(DIRECTORY tools/cli/template configs DESTINATION share/kernelgate)

# The build directory has the layout of an install. Otherwise CMake pads each RPATH with empty entries, which make the
# loader search the working directory.
set_target_properties(${installed_targets} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

if(NOT SKBUILD)
  # CMake leaves out link paths inside the checkout, where .venv is.
  set_target_properties(${installed_targets} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON INSTALL_RPATH
                        "$ORIGIN/../lib;${KERNELGATE_TORCH_ROOT}/lib;${KERNELGATE_TORCH_ROOT}/../${nvidia_libraries}")
  return()
endif()

if(NOT TARGET kernelgate_python)
  message(FATAL_ERROR "A wheel needs Python's headers (python3-dev) and a torch installed by pip.")
endif()
install(TARGETS kernelgate_python LIBRARY DESTINATION .)
install(FILES ${built_for} DESTINATION .)

# Torch is usually the package's neighbour. Where it is not, the launcher or a suite's own RPATH says where it is, and
# the loader reads the latter only for libraries that have an RPATH too.
set_target_properties(${installed_targets} PROPERTIES
                      INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../../torch/lib;$ORIGIN/../../${nvidia_libraries}")
set_target_properties(kernelgate_python PROPERTIES
                      INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib;$ORIGIN/../${nvidia_libraries}")
set_property(TARGET ${installed_targets} kernelgate_python APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)

# A wheel holds no links, so a library goes in under the name that the loader asks for.
function(bundle_library target)
  if(TARGET ${target})
    get_target_property(type ${target} TYPE)
  endif()
  if(type STREQUAL SHARED_LIBRARY)
    get_target_property(library ${target} LOCATION)
    file(REAL_PATH ${library} library)
    install(FILES ${library} DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:${target}>)
  endif()
endfunction()
bundle_library(benchmark::benchmark)
# Its name before version 0.8, and since.
bundle_library(yaml-cpp)
bundle_library(yaml-cpp::yaml-cpp)
file(REAL_PATH ${SQLite3_LIBRARY} sqlite)
if(NOT sqlite MATCHES "\\.a$")
  install(FILES ${sqlite} DESTINATION lib RENAME libsqlite3.so.0)
endif()
if(KERNELGATE_SERVICE)
  # For `kernelgate serve` alone, and apart, so that Python never loads this OpenSSL in place of its own.
  set_property(TARGET kernelgate-serve APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib/serve")
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:kernelgate-serve> RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES "httplib|brotli|libssl|libcrypto" PRE_EXCLUDE_REGEXES ".")
    foreach(library IN LISTS libraries)
      cmake_path(GET library FILENAME name)
      file(REAL_PATH ${library} library)
      file(INSTALL ${library} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/serve RENAME ${name})
    endforeach()
  ]])
endif()
install(DIRECTORY ${benchmark_include}/benchmark DESTINATION include)

# Their licences, and those of the header-only libraries compiled in, ask to travel with them.
file(GLOB notices /usr/share/doc/libbenchmark-dev/copyright /usr/share/doc/libyaml-cpp-dev/copyright
     /usr/share/doc/libcli11-dev/copyright /usr/share/doc/nlohmann-json3-dev/copyright
     /usr/share/doc/libcpp-httplib-dev/copyright /usr/share/doc/libbrotli1/copyright /usr/share/doc/libssl-dev/copyright)
foreach(notice IN LISTS notices)
  string(REGEX MATCH "[^/]+/copyright" name ${notice})
  cmake_path(GET name PARENT_PATH name)
  install(FILES ${notice} DESTINATION share/kernelgate/licenses RENAME ${name}.txt)
endforeach()
install(FILES /usr/share/common-licenses/Apache-2.0 DESTINATION share/kernelgate/licenses OPTIONAL)

# CMake searches the parent of each directory on PATH, so in an active environment find_package needs no hint.
foreach(file kernelgateConfig.cmake kernelgateConfigVersion.cmake)
  configure_file(cmake/forward_to_wheel.cmake ${PROJECT_BINARY_DIR}/forward/${file} COPYONLY)
  install(FILES ${PROJECT_BINARY_DIR}/forward/${file} DESTINATION ${SKBUILD_DATA_DIR}/share/cmake/kernelgate)
endforeach()
