find_package(nlohmann_json 3.11 REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(CLI11 REQUIRED)
find_package(benchmark REQUIRED)
get_target_property(benchmark_type benchmark::benchmark TYPE)
if(NOT benchmark_type STREQUAL SHARED_LIBRARY)
  message(FATAL_ERROR "Suites and the driver must share one Google Benchmark: build it with BUILD_SHARED_LIBS=ON.")
endif()
find_package(SQLite3 REQUIRED)
# Prefers the SONAME: in an unpacked -dev package, libz.so is a dangling symbolic link.
find_library(ZLIB_LIBRARY NAMES libz.so.1 z)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# Links by flag instead of by path, so that the loader uses torch's copy of libgomp instead of the compiler's.
set_target_properties(OpenMP::OpenMP_CXX PROPERTIES INTERFACE_LINK_LIBRARIES "${OpenMP_CXX_FLAGS}")
# Boost.Math is header-only.
find_path(Boost_INCLUDE_DIR boost/math/distributions/students_t.hpp REQUIRED)
find_package(Python COMPONENTS Interpreter Development.Module)

include(${CMAKE_CURRENT_LIST_DIR}/find_torch.cmake)
kernelgate_locate_torch(KERNELGATE_TORCH_ROOT)
kernelgate_import_torch(${KERNELGATE_TORCH_ROOT})
if(KERNELGATE_TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "${KERNELGATE_TORCH_ROOT} is torch ${KERNELGATE_TORCH_VERSION}, and kernelgate needs 2.11 or later: "
                      "run `pip install --upgrade torch`, or use another environment.")
endif()

# Defines kernelgate::cupti from the first prefix that has both the headers and the library, since the layouts of CUPTI's
# records differ between releases. torch's copy comes first, because a Python process has already loaded that one.
function(kernelgate_import_cupti)
  foreach(prefix ${KERNELGATE_TORCH_ROOT}/../nvidia/cu13 ${CUDAToolkit_BIN_DIR}/.. ${CUDAToolkit_BIN_DIR}/../extras/CUPTI
          ${CUDAToolkit_TARGET_DIR})
    cmake_path(NORMAL_PATH prefix)
    file(GLOB library ${prefix}/lib*/libcupti.so.13 ${prefix}/lib/${CMAKE_LIBRARY_ARCHITECTURE}/libcupti.so.13)
    if(NOT library OR NOT EXISTS ${prefix}/include/cupti.h)
      continue()
    endif()
    list(GET library 0 library)
    # With the toolkit's runtime, its directory would join the RPATH and could supply the other CUPTI.
    cmake_path(REPLACE_FILENAME library libcudart.so.13 OUTPUT_VARIABLE runtime)
    if(NOT EXISTS ${runtime})
      set(runtime CUDA::cudart)
    endif()
    add_library(kernelgate::cupti INTERFACE IMPORTED)
    target_include_directories(kernelgate::cupti INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${prefix}/include>
                               ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(kernelgate::cupti INTERFACE ${library} ${runtime})
    return()
  endforeach()
  message(FATAL_ERROR "Neither torch nor the CUDA toolkit has CUPTI: run `pip install 'nvidia-cuda-cupti==13.*'`.")
endfunction()

set(KERNELGATE_HAS_CUDA OFF)
if(KERNELGATE_CUDA AND KERNELGATE_TORCH_CUDA_VERSION EQUAL 13)
  find_package(CUDAToolkit 13 QUIET)
  set(KERNELGATE_HAS_CUDA ${CUDAToolkit_FOUND})
endif()

if(KERNELGATE_HAS_CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/enable_cuda.cmake)
  kernelgate_enable_cuda()
  kernelgate_import_cupti()
  message(STATUS "kernelgate: torch ${KERNELGATE_TORCH_VERSION}, CUDA ${CUDAToolkit_VERSION}")
else()
  message(NOTICE "kernelgate: torch ${KERNELGATE_TORCH_VERSION}, CPU only (a GPU needs CUDA Toolkit 13 and a torch for CUDA 13)")
endif()
