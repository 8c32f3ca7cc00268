#!/bin/sh
# Prints the path of a C++ compiler that nvcc accepts as its host compiler. The build, `find_package(kernelgate)`,
# `--suite FILE.cu` and problem files all call this script.
#
#   find_cuda_host_compiler.sh NVCC [CXX]
#
# CUDAHOSTCXX or NVCC_CCBIN names the only candidate. Otherwise the candidates are CXX, g++, and each g++-N on PATH,
# newest first. If nvcc accepts none, the script prints what to install and exits with 1.
nvcc=$1
requested=${CUDAHOSTCXX:-$NVCC_CCBIN}
newline='
'
set -f
IFS=:
versioned=$(find -H $PATH -maxdepth 1 -name 'g++-[0-9]*' -printf '%f\n' 2>/dev/null | sort -ruV)
IFS=$newline

for candidate in ${requested:-$2${newline}g++$newline$versioned}; do
  # NVCC_CCBIN may be a directory.
  [ -d "$candidate" ] && compiler=$candidate || compiler=$(command -v "$candidate") || continue
  if output=$("$nvcc" -ccbin "$compiler" -std=c++20 -x cu -E /dev/null 2>&1 >/dev/null); then
    echo "$compiler"
    exit 0
  fi
  max_version=$(echo "$output" | sed -n 's/.*gcc versions later than \([0-9]*\).*/\1/p' | head -n 1)
  [ -z "$max_version" ] || advice="install GCC $max_version or earlier, as by \`apt install g++-$max_version\` or\
 \`conda create -n cuda-host -c conda-forge gxx=$max_version\`, and set CUDAHOSTCXX to its g++"
done

echo "$nvcc accepts no host compiler${requested:+ named $requested}: ${advice:-${output:-install g++}}"
exit 1
