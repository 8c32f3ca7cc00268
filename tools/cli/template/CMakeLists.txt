cmake_minimum_required(VERSION 4.4)
project(@NAME@ LANGUAGES CXX)

find_package(kernelgate REQUIRED)

set(sources suite.cpp)
if(kernelgate_CUDA_FOUND)
  kernelgate_enable_cuda()
  list(APPEND sources kernel.cu)
endif()
kernelgate_add_suite(@NAME@ ${sources})

enable_testing()
add_test(NAME gate COMMAND @NAME@ ${PROJECT_SOURCE_DIR}/config.yaml --checks correctness)
