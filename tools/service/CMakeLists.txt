find_package(OpenSSL 3 REQUIRED COMPONENTS SSL Crypto)
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
# Debian splits cpp-httplib into a header and a library. Upstream, it is header-only.
cmake_path(GET HTTPLIB_INCLUDE_DIR PARENT_PATH httplib_prefix)
find_library(HTTPLIB_LIBRARY NAMES cpp-httplib httplib NO_DEFAULT_PATH PATHS ${httplib_prefix}
             PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE} lib64 lib)

file(READ openapi.json openapi)
file(CONFIGURE OUTPUT openapi.json.inc CONTENT "R\"json(@openapi@)json\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openapi.json)

# The protocol's requests and results, with no server or worker.
set(data_sources api_error.cpp body.cpp correctness_data.cpp digest.cpp evaluation.cpp log.cpp performance_data.cpp
                 profile_data.cpp request.cpp strings.cpp timestamp.cpp)
add_library(kernelgate_service_data STATIC ${data_sources})
target_link_libraries(kernelgate_service_data PUBLIC kernelgate_base kernelgate_internal PRIVATE OpenSSL::Crypto)

file(GLOB server_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM server_sources ${data_sources})
add_executable(kernelgate-serve ${server_sources})
target_include_directories(kernelgate-serve PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(kernelgate-serve SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(kernelgate-serve PRIVATE kernelgate_service_data kernelgate_driver CLI11::CLI11 Threads::Threads)
set_target_properties(kernelgate_service_data kernelgate-serve PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(http.cpp main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(HTTPLIB_LIBRARY)
  target_link_libraries(kernelgate-serve PRIVATE ${HTTPLIB_LIBRARY})
  # Debian builds the library with this definition, which changes the layout of its structs.
  set_source_files_properties(http.cpp PROPERTIES COMPILE_DEFINITIONS CPPHTTPLIB_OPENSSL_SUPPORT)
endif()
