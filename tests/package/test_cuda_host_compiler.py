"""The search for a host compiler, with the real nvcc and compilers that report other GCC versions."""

import os
import re
import shutil

import pytest


@pytest.fixture(scope="module")
def cuda_tools(build, built_for):
    """The paths of the build's nvcc and of the host compiler that it accepts."""
    if not built_for["cuda"]:
        pytest.skip("needs a CUDA toolkit")
    cache = (build / "CMakeCache.txt").read_text()
    return [
        re.search(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)[1]
        for name in ("CUDAToolkit_NVCC_EXECUTABLE", "CMAKE_CUDA_HOST_COMPILER")
    ]


@pytest.fixture
def make_compiler(cuda_tools, tmp_path):
    def write_wrapper(name, flags=""):
        path = tmp_path / "tool chain" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\nexec "{cuda_tools[1]}" {flags} "$@"\n')
        path.chmod(0o755)
        return path

    return write_wrapper


@pytest.fixture
def run_search(run_program, build, cuda_tools, tmp_path):
    def run_script(cxx, exit, **variables):
        script = build / "lib/cmake/kernelgate/find_cuda_host_compiler.sh"
        path = os.pathsep.join([str(tmp_path / "tool chain"), os.environ["PATH"]])
        variables = {"PATH": path, "CUDAHOSTCXX": "", "NVCC_CCBIN": ""} | variables
        return run_program(shutil.which("sh"), script, cuda_tools[0], cxx, env=variables, exit=exit).stdout.strip()

    return run_script


UNSUPPORTED_VERSION = "-w -U__GNUC__ -D__GNUC__=99"


def test_accepted_cxx_is_preferred(make_compiler, run_search):
    make_compiler("g++-98")
    cxx = make_compiler("my-c++")
    assert run_search(cxx, exit=0) == str(cxx)


def test_newest_accepted_gcc_replaces_a_rejected_cxx(make_compiler, run_search):
    for name in ("c++", "g++", "g++-99"):
        make_compiler(name, UNSUPPORTED_VERSION)
    make_compiler("g++-97")
    expected = make_compiler("g++-98")
    assert run_search("c++", exit=0) == str(expected)


def test_error_names_the_gcc_to_install(make_compiler, run_search):
    rejected = make_compiler("g++", UNSUPPORTED_VERSION)
    assert re.search(r"install GCC \d+ or earlier", run_search("c++", exit=1, CUDAHOSTCXX=str(rejected)))
