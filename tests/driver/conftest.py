import collections
import json
import shutil
import subprocess
import time

import pytest


@pytest.fixture
def write_config(tmp_path, build):
    """write_config(kernels, **keys) writes a config for the op `twice` of failing_kernels_suite.cpp."""

    def write_file(kernels, **keys):
        op = {"axes": {"n": 64}, "kernels": kernels} | keys
        suite = str(build / "lib" / "libfailing_kernels_suite.so")
        path = tmp_path / "it's a config.yaml"
        top = {"device": "cpu", "warmup": 1, "repeats": 8, "suites": suite}
        path.write_text(json.dumps(top | {"ops": {"twice": op}}))
        return path

    return write_file


Call = collections.namedtuple("Call", "build process n node")


class PacedSuite:
    """Copies of the paced suite, a config for them, and the log of their kernel's calls."""

    def __init__(self, directory, build):
        self.directory, self.build = directory, build
        self.log, self.release_file = directory / "calls.log", directory / "release"
        self.log.touch()
        self.drivers = []

    def make_suite(self, name="new", **settings):
        library = self.directory / name / "libpaced.so"
        library.parent.mkdir(exist_ok=True)
        if not library.exists():
            shutil.copy(self.build / "lib" / "libpaced_suite.so", library)
        settings = {"name": name, "log": self.log, "until": self.release_file} | settings
        library.with_suffix(".txt").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        return library

    def write_config(self, cases, ops=("twice",), **keys):
        """Case i has n = i + 1."""
        path = self.directory / "config.yaml"
        ops = {op: {"axes": {"n": list(range(1, cases + 1))}} for op in ops}
        path.write_text(json.dumps({"device": "cpu", "warmup": 1, "repeats": 8, "cache": "warm", "ops": ops} | keys))
        return path

    def read_calls(self):
        lines = (line.split() for line in self.log.read_text().split("\n")[:-1])
        return [Call(build, int(process), int(n), node) for build, process, n, node in lines]

    def start_driver(self, *arguments, prefix=()):
        command = [str(word) for word in (*prefix, self.build / "bin" / "kernelgate", *arguments)]
        self.drivers.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return self.drivers[-1]

    def wait_for_call(self, n):
        deadline = time.monotonic() + 120
        while not (found := [call for call in self.read_calls() if call.n == n]):
            assert self.drivers[-1].poll() is None, self.drivers[-1].communicate()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return found[0]


@pytest.fixture
def paced(tmp_path, build):
    paced = PacedSuite(tmp_path, build)
    yield paced
    for process in paced.drivers:
        process.kill()
        process.communicate()
