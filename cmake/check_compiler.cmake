# Stops with an instruction if the compiler lacks C++23, or if its programs cannot load their libstdc++.
if(NOT KERNELGATE_COMPILER_CHECKED)
  try_run(exit_code is_compiled SOURCE_FROM_CONTENT check_compiler.cpp [[
    #include <expected>
    #include <format>
    int main(int count, char**) { return std::format("{}", std::expected<double, int>(count).value()) != "1"; }
  ]] NO_CACHE)
  if(NOT is_compiled)
    message(FATAL_ERROR "${CMAKE_CXX_COMPILER} (${CMAKE_CXX_COMPILER_VERSION}) lacks C++23: install GCC 13 or later, "
                        "as by `apt install g++-14` or `conda install -c conda-forge gxx`, and set CXX to it.")
  elseif(NOT exit_code EQUAL 0)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so OUTPUT_VARIABLE library
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    file(REAL_PATH ${library} library)
    cmake_path(GET library PARENT_PATH directory)
    message(FATAL_ERROR "The system's libstdc++ is too old for ${CMAKE_CXX_COMPILER}: run "
                        "`export LD_LIBRARY_PATH=${directory}`.")
  endif()
  set(KERNELGATE_COMPILER_CHECKED ON CACHE INTERNAL "")
endif()
