cmake_minimum_required(VERSION 3.25)
project(kernelgate VERSION 0.1.0 LANGUAGES CXX)

option(KERNELGATE_CUDA "Build for NVIDIA GPUs if there is a CUDA toolkit" ON)
option(KERNELGATE_PYTHON "Build the Python package if torch comes from Python" ON)
option(KERNELGATE_SERVICE "Build `kernelgate serve`, which needs cpp-httplib and OpenSSL" ON)
option(KERNELGATE_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The harness's own hot loops ask for more where they need it; the rest compiles in half the time.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wall> $<$<COMPILE_LANGUAGE:CXX>:-Wextra>
                    $<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>)

include(cmake/dependencies.cmake)

# Each folder adds its sources to one of these three. Only the core links torch and CUDA.
add_library(kernelgate_base SHARED)
target_include_directories(kernelgate_base PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/registry/include>)
add_library(kernelgate_driver SHARED)
add_library(kernelgate_core SHARED)

# What the project's own code needs and users' suites do not.
add_library(kernelgate_internal INTERFACE)
target_include_directories(kernelgate_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(kernelgate_internal INTERFACE nlohmann_json::nlohmann_json)
target_compile_definitions(kernelgate_internal INTERFACE KG_WITH_CUDA=$<BOOL:${KERNELGATE_HAS_CUDA}>
                           KG_VERSION="${PROJECT_VERSION}" TORCH_ASSERT_ONLY_METHOD_OPERATORS)

target_link_libraries(kernelgate_base PRIVATE kernelgate_internal)
target_link_libraries(kernelgate_driver PUBLIC kernelgate_base PRIVATE kernelgate_internal)
target_link_libraries(kernelgate_core PUBLIC kernelgate_base kernelgate::torch PRIVATE kernelgate_internal)

# What a suite links.
add_library(kernelgate_suite_api INTERFACE)
target_link_libraries(kernelgate_suite_api INTERFACE kernelgate_core benchmark::benchmark)
if(KERNELGATE_HAS_CUDA)
  target_link_libraries(kernelgate_suite_api INTERFACE CUDA::cudart ${KERNELGATE_TORCH_ROOT}/lib/libc10_cuda.so)
endif()
add_library(kernelgate::kernelgate ALIAS kernelgate_suite_api)
add_library(kernelgate::driver ALIAS kernelgate_driver)
include(cmake/add_suite.cmake)

if(KERNELGATE_TESTS)
  enable_testing()
endif()
foreach(folder support registry profilers harness/protocol harness/plan harness/inputs harness/gate harness/timing
        harness/profile harness/worker harness/driver harness/report harness/compare harness/history harness/html
        harness/sandbox tools/cli suites python)
  add_subdirectory(${folder})
endforeach()
if(KERNELGATE_SERVICE)
  add_subdirectory(tools/service)
endif()
if(KERNELGATE_TESTS)
  foreach(folder examples tools/bench tests)
    add_subdirectory(${folder})
  endforeach()
endif()
include(cmake/package.cmake)
include(cmake/install.cmake)
