# Sets CMAKE_CUDA_HOST_COMPILER to a compiler that CMAKE_CUDA_COMPILER accepts, unless the user has set it.
function(kernelgate_find_cuda_host_compiler)
  if(CMAKE_CUDA_HOST_COMPILER)
    return()
  endif()
  execute_process(
    COMMAND sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/find_cuda_host_compiler.sh ${CMAKE_CUDA_COMPILER} ${CMAKE_CXX_COMPILER}
    OUTPUT_VARIABLE output RESULT_VARIABLE exit_code OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT exit_code EQUAL 0)
    message(FATAL_ERROR "${output}")
  endif()
  set(CMAKE_CUDA_HOST_COMPILER ${output} CACHE FILEPATH "The host compiler of nvcc")
endfunction()

# Enables .cu sources with the toolkit that kernelgate found. Call it before adding targets, outside any function.
macro(kernelgate_enable_cuda)
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    kernelgate_find_cuda_host_compiler()
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for Hopper; any other GPU from Ampere on compiles the PTX at its first use.
    set(CMAKE_CUDA_ARCHITECTURES 80-virtual 90-real)
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
endmacro()
