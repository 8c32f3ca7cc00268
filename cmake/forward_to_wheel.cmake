# Installed in a Python environment's share/cmake/kernelgate/. Stands for the file of the same name in the package.
get_filename_component(kernelgate_file ${CMAKE_CURRENT_LIST_FILE} NAME)
file(GLOB kernelgate_file ${CMAKE_CURRENT_LIST_DIR}/../../../lib*/python3*/*-packages/kernelgate/lib/cmake/kernelgate/${kernelgate_file})
list(GET kernelgate_file 0 kernelgate_file)
include(${kernelgate_file})
