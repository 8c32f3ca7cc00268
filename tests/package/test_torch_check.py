"""The package refuses a torch that it was not built for, before the loader can fail on it."""

import os
import shutil
import sys
from importlib.util import find_spec

import pytest


@pytest.fixture
def run_with_torch(run_program, build, tmp_path):
    def run_code(version, cuda, code, exit):
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/__init__.py").touch()
        (tmp_path / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
        return run_program(sys.executable, "-c", code, env={"PYTHONPATH": f"{tmp_path}:{build / 'python'}"}, exit=exit)

    return run_code


@pytest.mark.parametrize("version", ["1.13.1", "{torch}1"])
def test_command_refuses_another_release(run_with_torch, build, built_for, version):
    version = version.format(**built_for)
    message = run_with_torch(
        version, "13.0", "from kernelgate._entry_points.command import main; main()", exit=2
    ).stderr
    assert f"built for torch {built_for['torch']}" in message
    assert f"is torch {version}" in message
    assert f"run `cmake --build {build}`" in message
    assert len(message.splitlines()) == 1


def test_package_refuses_another_release(run_with_torch):
    assert "is torch 1.13.1" in run_with_torch("1.13.1", "13.0", "from kernelgate import check", exit=1).stderr


def test_cuda_build_refuses_a_torch_without_cuda(run_with_torch, built_for):
    code = "from kernelgate._base.torch_installation import require_torch; require_torch()"
    run_with_torch(built_for["torch"] + "+cpu", None, code, exit=1 if built_for["cuda"] else 0)


@pytest.fixture
def build_with_replaced_torch(build, tmp_path):
    """A copy of the driver library whose torch directory holds another release, as after `pip install -U torch`."""
    for name in ("lib/libkernelgate_driver.so", "CMakeCache.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(build / name, tmp_path / name)
    driver = tmp_path / "lib/libkernelgate_driver.so"
    torch_directory = os.path.dirname(find_spec("torch").origin).encode() + b"\0"
    assert torch_directory in driver.read_bytes()
    driver.write_bytes(
        driver.read_bytes().replace(torch_directory, b"torch".ljust(len(torch_directory) - 1, b"/") + b"\0")
    )
    version_file = tmp_path / "torch/share/cmake/Torch/TorchConfigVersion.cmake"
    version_file.parent.mkdir(parents=True)
    version_file.write_text('set(PACKAGE_VERSION "99.1.0")\n')
    return tmp_path


def test_native_command_prints_one_line_after_a_torch_upgrade(run_program, build, build_with_replaced_torch, built_for):
    prefix = build_with_replaced_torch
    variables = {"LD_PRELOAD": str(prefix / "lib/libkernelgate_driver.so")}
    process = run_program(build / "bin/kernelgate", "list", cwd=prefix, env=variables, exit=2)
    (line,) = process.stderr.splitlines()
    assert f"built for torch {built_for['torch']}" in line
    assert f"is torch 99.1.0: run `cmake --build {prefix}`" in line


def test_old_libstdcxx_gives_one_line_with_the_remedy(run_program, build, tmp_path):
    """The stand-in for an old libstdc++ defines a single, early symbol version."""
    (tmp_path / "versions.map").write_text("GLIBCXX_3.4 { global: *; };")
    flags = ["-shared", "-Wl,-soname,libstdc++.so.6,--version-script=versions.map", "-o", "libstdc++.so.6"]
    run_program("cc", "-x", "c", "/dev/null", *flags, cwd=tmp_path, exit=0)
    script = f"""
from kernelgate._entry_points import command
command.PACKAGE_DIRECTORY = {str(build)!r}
command.main()
"""
    # DT_RPATH, which some compilers add, precedes LD_LIBRARY_PATH but not LD_PRELOAD.
    script = f"import os; os.environ['LD_PRELOAD'] = {str(tmp_path / 'libstdc++.so.6')!r}" + script
    (line,) = run_program(sys.executable, "-c", script, exit=2).stderr.splitlines()
    assert f"{tmp_path}/libstdc++.so.6 is too old for this kernelgate" in line
    assert "run `export LD_LIBRARY_PATH=" in line
