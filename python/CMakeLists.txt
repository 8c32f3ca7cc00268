set(torch_python ${KERNELGATE_TORCH_ROOT}/lib/libtorch_python.so)
if(NOT KERNELGATE_PYTHON OR NOT Python_Development.Module_FOUND OR NOT EXISTS ${torch_python})
  message(STATUS "kernelgate: no Python package (it needs Python's headers and a torch installed by pip)")
  return()
endif()

# pybind11 is the copy that torch ships, which torch's own headers would bring in anyway.
file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.cpp)
Python_add_library(kernelgate_python MODULE WITH_SOABI ${extension_sources})
target_link_libraries(kernelgate_python PRIVATE kernelgate_core kernelgate_driver kernelgate_internal ${torch_python})
# Torch's Python headers include all of ATen, which the other files are spared.
set_source_files_properties(extension/tensors.cpp PROPERTIES COMPILE_OPTIONS -UTORCH_ASSERT_ONLY_METHOD_OPERATORS)

set(package ${PROJECT_BINARY_DIR}/python/kernelgate)
set_target_properties(kernelgate_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
                      CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The build tree's package is the extension among links to the sources, so an edit to those needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kernelgate kernelgate/*)
list(REMOVE_ITEM sources __pycache__)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kernelgate/${source} ${package}/${source} SYMBOLIC)
endforeach()
