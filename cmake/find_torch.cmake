# Defines kernelgate::torch from the libtorch under `root`, KERNELGATE_TORCH_VERSION, and
# KERNELGATE_TORCH_CUDA_VERSION, which is the major version, or empty for a torch without CUDA.
# Torch's own package file is not used: for a CUDA build of torch it demands a toolkit, which a CPU-only build lacks.
function(kernelgate_import_torch root)
  set(version_file ${root}/share/cmake/Torch/TorchConfigVersion.cmake)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})
  file(STRINGS ${version_file} version REGEX "set\\(PACKAGE_VERSION \"" LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
  set(KERNELGATE_TORCH_VERSION ${version} PARENT_SCOPE)
  set(cuda_version "")
  if(EXISTS ${root}/lib/libc10_cuda.so)
    file(STRINGS ${root}/lib/libc10_cuda.so soname REGEX "^libcudart\\.so\\.[0-9]+$" LIMIT_COUNT 1)
    string(REGEX MATCH "[0-9]+$" cuda_version "${soname}")
  endif()
  set(KERNELGATE_TORCH_CUDA_VERSION "${cuda_version}" PARENT_SCOPE)

  add_library(kernelgate::torch INTERFACE IMPORTED GLOBAL)
  target_include_directories(kernelgate::torch INTERFACE ${root}/include ${root}/include/torch/csrc/api/include)
  target_link_libraries(kernelgate::torch INTERFACE ${root}/lib/libtorch_cpu.so ${root}/lib/libc10.so)
  # GNU ld would check torch's own dependencies against the toolkit's older libraries, such as its NCCL, although the
  # loader uses the ones that torch brings.
  target_link_options(kernelgate::torch INTERFACE LINKER:--allow-shlib-undefined)
endfunction()

# Sets `result` to the directory that holds libtorch's include/ and lib/. The first of: Torch_ROOT, a libtorch in
# CMAKE_PREFIX_PATH, the directories given after `result`, and the torch of Python_EXECUTABLE.
function(kernelgate_locate_torch result)
  find_path(found_torch share/cmake/Torch/TorchConfigVersion.cmake NO_CACHE NO_DEFAULT_PATH
            PATHS ${Torch_ROOT} ENV Torch_ROOT ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH ${ARGN})
  if(NOT found_torch)
    find_package(Python QUIET COMPONENTS Interpreter)
    # Finding the package without importing it saves seconds.
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE found_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  if(NOT found_torch)
    message(FATAL_ERROR "No libtorch: run `pip install torch`, or set Torch_ROOT to a libtorch directory.")
  endif()
  get_filename_component(found_torch ${found_torch} ABSOLUTE)
  set(${result} ${found_torch} PARENT_SCOPE)
endfunction()
