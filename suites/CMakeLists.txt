kernelgate_add_suite(kernelgate_suites LOADABLE_ONLY ops.cpp cpu/elementwise_kernels.cpp cpu/layer_norm_kernels.cpp
                     cpu/rms_norm_kernels.cpp cpu/row_kernels.cpp)
# Like a user's suite, this one is C++20, whose standard headers are also faster to parse than those of C++23.
set_target_properties(kernelgate_suites_objects PROPERTIES CXX_STANDARD 20)
target_link_libraries(kernelgate_suites_objects PUBLIC OpenMP::OpenMP_CXX)
target_compile_definitions(kernelgate_suites_objects PRIVATE TORCH_ASSERT_ONLY_METHOD_OPERATORS)
# Loops vectorize only if they need not set errno or raise floating-point traps. Neither flag changes a result.
target_compile_options(kernelgate_suites_objects PRIVATE -fno-math-errno -fno-trapping-math)
# The references only forward to ATen.
set_property(SOURCE ops.cpp PROPERTY COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)

if(NOT KERNELGATE_HAS_CUDA)
  return()
endif()

# The GPU kernels are a separate target because they need neither -lineinfo nor -O3 for their host code, which
# kernelgate_add_suite sets. nvcc optimizes device code at every level.
add_library(kernelgate_suites_cuda OBJECT cuda/instantiations/layer_norm.cu cuda/instantiations/add_rms_norm.cu
            cuda/instantiations/softmax.cu cuda/instantiations/rms_norm.cu cuda/row_kernels.cu cuda/elementwise_kernels.cu)
target_link_libraries(kernelgate_suites_cuda PRIVATE kernelgate::kernelgate)
target_link_libraries(kernelgate_suites_loadable PRIVATE kernelgate_suites_cuda)
set_target_properties(kernelgate_suites_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")
target_compile_options(kernelgate_suites_cuda PRIVATE --expt-relaxed-constexpr --diag-suppress=445)
if(CMAKE_CUDA_ARCHITECTURES STREQUAL "80-virtual;90-real")
  # CMake would have nvcc generate PTX once per architecture. Generating it once and assembling it for sm_90 takes half
  # the time, and gives the same machine code.
  set_target_properties(kernelgate_suites_cuda PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(kernelgate_suites_cuda PRIVATE "--generate-code=arch=compute_80,code=[compute_80,sm_90]")
endif()
