"""Markers and fixtures for all tests. KERNELGATE_BUILD names the build directory; the default is build/."""

import ctypes
import functools
import json
import multiprocessing
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("KERNELGATE_BUILD", ROOT / "build")).resolve()

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))


def _read_built_for():
    return json.loads((BUILD / "python/kernelgate/built_for.json").read_text())


def _exit_with_cuda_init_status():
    try:
        os._exit(0 if ctypes.CDLL("libcuda.so.1").cuInit(0) == 0 else 1)
    except OSError:
        os._exit(1)


@functools.cache
def has_gpu():
    if not _read_built_for()["cuda"]:
        return False
    # Runs in a child process: after cuInit, processes forked from this one could not use the GPU.
    child = multiprocessing.get_context("fork").Process(target=_exit_with_cuda_init_status)
    child.start()
    child.join()
    return child.exitcode == 0


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def built_for():
    """The build's "torch" version, and its "cuda" major version, which is empty for a CPU-only build."""
    return _read_built_for()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


class ProgramResult(subprocess.CompletedProcess):
    @property
    def rows(self):
        """The rows that `--format json` printed."""
        assert self.stdout, self.stderr
        return json.loads(self.stdout)["rows"]


@pytest.fixture(scope="session")
def run_program():
    """run_program(path, *args, exit=None, env={}, **options); `cwd` is the repository's root by default.

    `exit` asserts the exit code, and `env` adds to the environment.
    """

    def run_command(*command, exit=None, env=None, **options):
        options = {"cwd": ROOT, "timeout": 600, "text": True, "capture_output": True} | options
        process = subprocess.run([str(word) for word in command], env=os.environ | (env or {}), check=False, **options)
        assert exit in (None, process.returncode), (
            f"exit {process.returncode}, not {exit}\n{process.stdout}\n{process.stderr}"
        )
        return ProgramResult(process.args, process.returncode, process.stdout, process.stderr)

    return run_command


@pytest.fixture(scope="session")
def kernelgate(run_program):
    """Like run_program, for the `kernelgate` command."""
    return functools.partial(run_program, BUILD / "bin" / "kernelgate")


@pytest.fixture(scope="session")
def doc_examples():
    """doc_examples("docs/suites.md", "cpp") gives the text of that page's fenced blocks in that language."""

    def find_examples(page, language):
        blocks = re.findall(r"^```(\S*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
        found = [text for tag, text in blocks if tag == language]
        assert found, f"{page} has no {language} example"
        return found

    return find_examples
