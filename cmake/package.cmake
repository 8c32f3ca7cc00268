# Gives the build directory the layout of an install, so that suites outside this project build against either:
#   bin/  include/  lib/  lib/cmake/kernelgate/  share/kernelgate/
include(CMakePackageConfigHelpers)

get_target_property(benchmark_library benchmark::benchmark LOCATION)
get_target_property(benchmark_include benchmark::benchmark INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(benchmark_configurations benchmark::benchmark IMPORTED_CONFIGURATIONS)
list(GET benchmark_configurations 0 benchmark_configuration)
get_target_property(benchmark_soname benchmark::benchmark IMPORTED_SONAME_${benchmark_configuration})
# Where pip puts the CUDA libraries of torch, from site-packages.
set(nvidia_libraries nvidia/cu13/lib)

# A wheel stores no path of the machine that built it.
set(is_wheel ON)
if(NOT SKBUILD)
  set(is_wheel OFF)
  set(built_torch_root ${KERNELGATE_TORCH_ROOT})
  set(built_benchmark_package ${benchmark_DIR})
  set(built_benchmark_library ${benchmark_library})
  set(built_benchmark_include ${benchmark_include})
  set(built_python ${Python_EXECUTABLE})
  set(built_nvcc ${CMAKE_CUDA_COMPILER})
endif()

set(package_directory ${PROJECT_BINARY_DIR}/lib/cmake/kernelgate)
configure_file(cmake/kernelgateConfig.cmake.in ${package_directory}/kernelgateConfig.cmake @ONLY)
write_basic_package_version_file(${package_directory}/kernelgateConfigVersion.cmake COMPATIBILITY SameMinorVersion)
foreach(file add_suite.cmake enable_cuda.cmake find_cuda_host_compiler.sh find_torch.cmake suite_main.cpp)
  configure_file(cmake/${file} ${package_directory}/${file} COPYONLY)
endforeach()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kernelgate)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/registry/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tools/cli/template ${PROJECT_BINARY_DIR}/share/kernelgate/template SYMBOLIC)

# What `kernelgate new` and `--suite FILE.cu` need to know of this build.
configure_file(harness/build/build_config.h.in generated/build_config.h @ONLY)
target_include_directories(kernelgate_driver PRIVATE ${PROJECT_BINARY_DIR}/generated)

# Read by python/kernelgate/_base/torch_installation.py.
set(built_cuda "")
if(KERNELGATE_HAS_CUDA)
  set(built_cuda ${CUDAToolkit_VERSION_MAJOR})
endif()
set(built_for ${PROJECT_BINARY_DIR}/python/kernelgate/built_for.json)
file(CONFIGURE OUTPUT ${built_for} CONTENT [[{"torch": "@KERNELGATE_TORCH_VERSION@", "cuda": "@built_cuda@"}]] @ONLY)

# All that a user runs, without the tests, examples and benchmarks.
add_custom_target(product)
foreach(target kernelgate kernelgate-serve kernelgate-worker kernelgate_suites kernelgate_python)
  if(TARGET ${target})
    add_dependencies(product ${target})
  endif()
endforeach()
