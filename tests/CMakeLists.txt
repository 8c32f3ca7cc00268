find_package(GTest REQUIRED)
include(GoogleTest)

# Tests in these directories read the GPU's clock and counters, so CTest runs nothing beside them.
set(timing_directories "(^|/)(timing|profile|profilers)$")
# Tests run side by side, where a thread that spins while it waits takes the core from the one that it waits for.
set(shared_cores OMP_WAIT_POLICY=passive)

# kernelgate_test(NAME SOURCES ... [LIBRARIES ...]): a GoogleTest program, with one CTest entry per test.
function(kernelgate_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} kernelgate_base kernelgate_internal GTest::gmock GTest::gtest_main)
  # Tests compile in half the time without optimisation.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set(alone OFF)
  if(CMAKE_CURRENT_SOURCE_DIR MATCHES ${timing_directories})
    set(alone ON)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120
                       PROPERTIES RUN_SERIAL ${alone} TIMEOUT 600 ENVIRONMENT ${shared_cores})
endfunction()

file(GLOB_RECURSE lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH directory)
  add_subdirectory(${directory})
endforeach()

if(Python_Interpreter_FOUND)
  configure_file(pytest_entries.cmake.in pytest_entries.cmake @ONLY)
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/pytest_entries.cmake)
endif()
